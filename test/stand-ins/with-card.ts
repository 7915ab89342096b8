// Runs a command beside a stand-in NVIDIA card, to rehearse the benchmark or test:gpu. Its figures mean nothing.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { GiB, MiB } from "../../src/api/units.ts";
import { debianLlama, debianLlamaMissing, defaultLlama, inRepo } from "../support/programs.ts";
import { buildStandInCuda, standInDriver } from "./driver.ts";

const CARD = { uuid: "GPU-11111111-2222-3333-4444-555555555555", bytes: 24 * GiB, name: "Stand-in 24G" };

const [program, ...args] = process.argv.slice(2);
const dir = mkdtempSync(join(tmpdir(), "berth-card-"));
try {
  const driver = await standInDriver(dir, [CARD]);
  await buildStandInCuda(dir);
  const env = {
    NVIDIA_STAND_IN_CONTEXT_BYTES: String(200 * MiB),
    ...process.env,
    ...driver.env,
    NVIDIA_STAND_IN_ENGINE: join(debianLlamaMissing ? await defaultLlama() : debianLlama(), "llama-server"),
    BERTH_LLAMA_CPP: inRepo("test/stand-ins/cuda-build"),
  };
  process.exitCode = spawnSync(program, args, { env, stdio: "inherit" }).status ?? 1;
} finally {
  rmSync(dir, { recursive: true, force: true });
}
