import { rm, truncate, writeFile } from "node:fs/promises";
import { GiB, MiB, sum } from "../../api/units.ts";
import { readHeader } from "../../gguf/header.ts";
import { speedProbe } from "../../gguf/probes.ts";
import { describeModel, type Shape } from "../../gguf/shape.ts";
import { footprintOf, type RunSettings } from "../../gguf/sizing.ts";
import { claimOf, wholeHome } from "../../planner/charges.ts";
import { fits } from "../../planner/claims.ts";
import type { Arbiter } from "../arbiter/arbiter.ts";
import type { Observer, Run } from "../arbiter/workload.ts";
import type { Device } from "../devices/device.ts";
import { EngineRun, type RunParts } from "../engines/engine-run.ts";

export interface ProbeParts extends Pick<RunParts, "engine" | "monitor"> {
  arbiter: Pick<Arbiter<Run>, "visit" | "available">;
  /** Where it may put a sparse file. */
  probePath: string;
}

const NAME = "speed-probe";
const SETTINGS: RunSettings = { context: 256, slots: 1, kvCache: "f16", microBatch: 32 };
/** Large enough not to stay in a cache, and smaller only where there is no room. */
const SIZES = { Gpu: [GiB, 256 * MiB, 64 * MiB], Cpu: [256 * MiB, 64 * MiB, 20 * MiB] };
const ROUNDS = 3;
const TIMEOUT_MS = 120_000;
const UNOBSERVED: Observer = { loaded: () => undefined, stopped: () => undefined, failed: () => undefined };

/** The bytes of weights that a device reads in a second of generating. It uses spare memory only. */
export async function measureDevice(device: Device, parts: ProbeParts): Promise<number> {
  const { arbiter, monitor, probePath } = parts;
  await monitor.measure(device.id);
  try {
    for (const bytes of SIZES[device.kind]) {
      const shape = await writeProbe(probePath, bytes);
      const footprint = footprintOf({ model: shape, adapters: [] }, SETTINGS);
      const home = wholeHome(footprint, "", device.id);
      const claim = claimOf(home.shards, monitor.ram.id);
      if (!fits(claim, arbiter.available())) continue;

      const launch = {
        name: NAME,
        paths: { model: probePath, adapters: [] },
        shape,
        settings: SETTINGS,
        home,
        args: [],
      };
      const charges = { estimate: claim, claim: () => claim, observed: () => undefined };
      const rank = { pinned: false, priority: -Infinity, idleTimeoutMs: Infinity, slots: 1, contextTokens: Infinity };
      const terms = { name: NAME, claim, devices: [device.id], ...rank };
      const createRun = (): EngineRun => new EngineRun(launch, { ...parts, charges });
      const visit = arbiter.visit({ id: NAME, revision: "", terms, createRun }, UNOBSERVED);
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      const tokensPerSecond = await visit
        .acquire(signal)
        .then((lease) => bestSpeed(lease.run, signal).finally(() => lease.release()))
        .finally(() => visit.leave());
      return Math.max(1, Math.round(tokensPerSecond * sum(footprint.units, ({ weightsBytes }) => weightsBytes)));
    }
    throw new Error("It has no memory to spare for the measurement.");
  } finally {
    await rm(probePath, { force: true });
  }
}

/** Other work can only slow a round down. */
async function bestSpeed({ process }: EngineRun, signal: AbortSignal): Promise<number> {
  let best = 0;
  for (let round = 0; round < ROUNDS; round++) best = Math.max(best, await process.measureSpeed(signal));
  return best;
}

async function writeProbe(path: string, mostBytes: number): Promise<Shape> {
  const { header, fileBytes } = speedProbe(mostBytes);
  await writeFile(path, header);
  await truncate(path, fileBytes);
  return describeModel(NAME, [await readHeader({ name: NAME, bytes: fileBytes, read: () => Promise.resolve(header) })]);
}
