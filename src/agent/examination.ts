import { placementSpecSchema } from "../api/model-placement.ts";
import type { Examination, ExamineRequest } from "../rpc/generated/berth.ts";
import { EXAMINE_TIMEOUT_MS } from "../rpc/sizing.ts";
import { cgroupLimitBytes, hostMemoryBytes, lockableBytes } from "./devices/host-memory.ts";
import { readOnce } from "./models/bundle.ts";
import type { Node } from "./node.ts";
import { describeSizing } from "./report.ts";

/** What the guard tools need of this node, and of one model on it. It loads and downloads nothing. */
export async function examine(node: Node, { specJson, uid }: ExamineRequest): Promise<Examination> {
  const { engine, monitor, stores } = node.parts;
  const model = node.models.get(uid);
  const spec = model?.spec ?? (specJson ? placementSpecSchema.parse(JSON.parse(specJson)) : undefined);
  const state = model?.files.state ?? (spec && (await readOnce(spec, stores, AbortSignal.timeout(EXAMINE_TIMEOUT_MS))));
  const runs = node.arbiter.list().filter(({ id, phase }) => model && id.startsWith(`${uid}/`) && phase === "resident");
  return {
    sizing: spec && state?.anatomy && describeSizing(state.anatomy, spec, model && node.correctionsOf(model)),
    problem: state && !state.whole && !state.anatomy ? state.notReady : undefined,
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
    },
    engines: await Promise.all(runs.flatMap(({ run }) => run?.process.examine() ?? [])),
  };
}
