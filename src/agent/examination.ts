import { readdir } from "node:fs/promises";
import { delimiter, dirname, isAbsolute } from "node:path";
import { placementSpecSchema } from "../api/model-placement.ts";
import { isUnderWay, type NotReady } from "../api/readiness.ts";
import type { Examination, ExamineRequest } from "../rpc/generated/berth.ts";
import { EXAMINE_TIMEOUT_MS } from "../rpc/sizing.ts";
import { within } from "../runtime/time.ts";
import { cgroupLimitBytes, hostMemoryBytes, lockableBytes, systemReserveBytes } from "./devices/host-memory.ts";
import { readOnce, type BundleState, type Sources } from "./models/bundle.ts";
import type { Stores } from "./models/model-files.ts";
import type { Node } from "./node.ts";
import { describeSizing, deviceUse } from "./report.ts";

/** A driver that takes longer leaves its last reading to stand. */
const MEASURE_TIMEOUT_MS = 3000;
const MOST_READINGS = 4;

let readings = 0;

/** What the guard tools need of this node, and of one model on it. It loads and downloads nothing. */
export async function examine(node: Node, { specJson, uid }: ExamineRequest): Promise<Examination> {
  const { engine, monitor, stores } = node.parts;
  const measuring = within(monitor.measureAll(), MEASURE_TIMEOUT_MS, () => new Error()).catch(() => undefined);
  const model = node.models.get(uid);
  const spec = model?.spec ?? (specJson ? placementSpecSchema.parse(JSON.parse(specJson)) : undefined);
  const state = model?.files.state ?? (spec && (await readIfFree(spec, stores)));
  await measuring;
  const runs = node.arbiter.list().filter(({ id, phase }) => model && id.startsWith(`${uid}/`) && phase === "resident");
  return {
    sizing: spec && state?.anatomy && describeSizing(state.anatomy, spec, model && node.correctionsOf(model)),
    problem: state && !state.whole && !state.anatomy ? explain(state.notReady) : undefined,
    paths: state?.whole ? state.paths : undefined,
    program: engine.program,
    workerProgram: engine.workerProgram,
    flags: [...engine.flags],
    selectors: monitor.selectors,
    limits: {
      isKnown: process.platform === "linux",
      lockableBytes: lockableBytes("self"),
      cgroupLimitBytes: cgroupLimitBytes(),
      ramBytes: hostMemoryBytes(),
      systemReserveBytes: systemReserveBytes(),
    },
    engines: await Promise.all(runs.flatMap(({ run }) => run?.process.examine() ?? [])),
    devices: deviceUse(node),
    libraryPath: await libraryPathOf(engine.program),
  };
}

/** Any viewer may ask, and a header can take 64 MiB and the time to parse it. */
async function readIfFree(sources: Sources, stores: Stores): Promise<BundleState> {
  if (readings >= MOST_READINGS)
    return {
      whole: false,
      notReady: { reason: "Preparing", message: "The node is reading others. Ask again shortly." },
    };
  readings += 1;
  return readOnce(sources, stores, AbortSignal.timeout(EXAMINE_TIMEOUT_MS)).finally(() => (readings -= 1));
}

const explain = (notReady: NotReady): NotReady =>
  isUnderWay(notReady) ? { ...notReady, message: `Its header has not been read yet. ${notReady.message}` } : notReady;

/** Upstream's images keep the libraries beside the program, where the loader does not look. */
async function libraryPathOf(program: string): Promise<string | undefined> {
  const neighbours = isAbsolute(program) ? await readdir(dirname(program)).catch(() => []) : [];
  if (!neighbours.some((name) => name.startsWith("libllama.so"))) return undefined;
  return [process.env.LD_LIBRARY_PATH, dirname(program)].filter(Boolean).join(delimiter);
}
