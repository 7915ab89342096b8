// Preloaded into Berth, so that it finds itself in a cgroup v2 with the figures of the JSON file SIMULATED_CONTAINER.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const read = fs.readFileSync;

/** A real cgroup is charged for the engines too. */
function childrenBytes() {
  const statuses = fs.readdirSync("/proc").map((pid) => {
    try {
      return /^\d+$/.test(pid) ? read(`/proc/${pid}/status`, "utf8") : "";
    } catch {
      return "";
    }
  });
  return statuses
    .filter((status) => status.includes(`\nPPid:\t${process.pid}\n`) && status.startsWith("Name:\tllama"))
    .reduce((bytes, status) => bytes + 1024 * Number(/^RssAnon:\s+(\d+)/m.exec(status)?.[1] ?? 0), 0);
}

const FILES = {
  "/proc/self/cgroup": () => "0::/\n",
  "/proc/pressure/memory": ({ pressure = 0 }) => `some avg10=${pressure} avg60=0 avg300=0 total=0\n`,
  "/sys/fs/cgroup/memory.max": ({ limit }) => `${limit}\n`,
  "/sys/fs/cgroup/memory.current": ({ anon, file }) => `${anon + file + childrenBytes()}\n`,
  "/sys/fs/cgroup/memory.stat": ({ file }) => `file ${file}\nactive_file ${file / 2}\ninactive_file ${file / 2}\n`,
};

fs.readFileSync = (path, ...rest) =>
  Object.hasOwn(FILES, path) ? FILES[path](JSON.parse(read(process.env.SIMULATED_CONTAINER))) : read(path, ...rest);
syncBuiltinESMExports();
