import { usesDirectIo } from "../../api/engine-args.ts";
import { footprintOf } from "../../gguf/sizing.ts";
import { arrange } from "../../planner/charges.ts";
import type { Mapping } from "../../planner/warm-room.ts";
import type { Launch } from "../engines/engine.ts";
import { filesOf, uidOf, type CachedModel, type Queue } from "./candidates.ts";

/** An engine keeps its files after its model has been edited or deleted, until its answers have ended. */
const known = new WeakMap<Launch, Mapping>();

function mappingOf(launch: Launch, model: CachedModel | undefined): Mapping {
  const { shape, settings, home, paths, mlock } = launch;
  const state = model?.files.state;
  const isCurrent = model && state?.whole && state.anatomy.model === shape;
  const anatomy = isCurrent ? state.anatomy : { model: shape, adapters: [] };
  return {
    files: isCurrent ? filesOf(model) : [{ stamp: paths.model, bytes: shape.fileBytes }],
    bytes: arrange(footprintOf(anatomy, settings), home).mappedBytes,
    isLocked: mlock === true,
  };
}

/** What the loaded engines need to stay in the page cache. With direct I/O, weights are the engine's own memory. */
export function mappingsOf(queue: Queue, models: ReadonlyMap<string, CachedModel>): Mapping[] {
  return queue.list().flatMap((workload) => {
    const launch = workload.phase === "resident" ? workload.run?.launch : undefined;
    if (!launch || usesDirectIo(launch.args)) return [];
    const mapping = known.get(launch) ?? mappingOf(launch, models.get(uidOf(workload)));
    known.set(launch, mapping);
    return mapping;
  });
}
