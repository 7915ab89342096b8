import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inRepo, nvidiaHeaderDir } from "../support/programs.ts";

async function compile(name, library) {
  const flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-I", await nvidiaHeaderDir(`${name}.h`)];
  execFileSync("cc", [...flags, "-o", library, inRepo(`test/stand-ins/${name}.c`)]);
}

export const buildStandInCuda = (dir) => compile("cuda", join(dir, "libcuda.so.1"));

/** Builds the stand-in NVML library in `dir`, and returns the levers of its simulated cards. */
export async function standInDriver(dir, gpus) {
  mkdirSync(join(dir, "held"), { recursive: true });
  const library = join(dir, "libnvidia-ml.so.1");
  await compile("nvml", library);
  writeFileSync(join(dir, "gpus"), gpus.map(({ uuid, bytes, name }) => `${uuid} ${bytes} ${name}\n`).join(""));
  /** Returns the function that undoes it. */
  const set = (file, content) => {
    writeFileSync(join(dir, file), content);
    return () => rmSync(join(dir, file), { force: true });
  };
  return {
    library,
    env: { NVIDIA_STAND_IN_DIR: dir, LD_LIBRARY_PATH: dir },
    hold: (holder, uuid, bytes) => set(`held/${holder}`, `${uuid} ${bytes}`),
    hideProcesses: () => set("anonymous", ""),
    shareRam: () => set("unified", ""),
    fail: (code) => set("error", String(code)),
  };
}
