import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "../../src/runtime/ports.ts";
import { killGroup } from "../../src/runtime/process-table.ts";

/** Every process that is not a zombie. */
export function processes() {
  const rows = execFileSync("ps", ["-eww", "-o", "pid=,ppid=,stat=,rss=,args="], { encoding: "utf8" })
    .trim()
    .split("\n");
  return rows
    .map((row) => /^\s*(\d+)\s+(\d+)\s+(\S+)\s+(\d+)\s+(.*)$/.exec(row))
    .map(([, pid, parent, state, kibibytes, command]) => ({
      pid: Number(pid),
      parent: Number(parent),
      state,
      bytes: kibibytes * 1024,
      command,
    }))
    .filter(({ state }) => !state.startsWith("Z"));
}

export const isRunning = (pid) => processes().some((entry) => entry.pid === pid);

export function descendantsOf(pid, all = processes()) {
  return all.filter(({ parent }) => parent === pid).flatMap((child) => [child, ...descendantsOf(child.pid, all)]);
}

/** Returns the first truthy result. */
export async function until(what, check, timeoutMs = 30_000) {
  let lastError;
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(50)) {
    const result = await Promise.resolve()
      .then(check)
      .catch((error) => void (lastError = error));
    if (result) return result;
  }
  throw new Error(`Timed out waiting for ${what}.`, { cause: lastError });
}

/** Starts an HTTP server program on a free loopback port, and waits until `healthPath` answers. */
export async function startServer(program, configure, healthPath = "/health") {
  const port = await freePort();
  const { args, env } = configure(port);
  const child = spawn(program, args, {
    env: { ...process.env, ...env },
    detached: true,
    stdio: ["ignore", "pipe", "pipe"],
  });
  await once(child, "spawn");
  const killOnExit = () => process.kill(-child.pid, "SIGKILL");
  process.once("exit", killOnExit);
  const server = {
    url: `http://127.0.0.1:${port}`,
    pid: child.pid,
    output: "",
    async stop() {
      process.off("exit", killOnExit);
      await killGroup(child.pid);
    },
  };
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (server.output += text));
  await until(`${program} to start`, async () => (await fetch(server.url + healthPath)).ok);
  return server;
}

/** llama-server by itself, as a user would start it. */
export const startEngine = (llamaDir, args) =>
  startServer(`${llamaDir}/llama-server`, (port) => ({
    args: ["--host", "127.0.0.1", "--port", String(port), ...args],
  }));
