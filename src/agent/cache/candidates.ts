import { groupBy } from "../../api/collections.ts";
import { usesDirectIo } from "../../api/engine-args.ts";
import type { PlacementSpec } from "../../api/model-placement.ts";
import { sum } from "../../api/units.ts";
import type { WarmBudget } from "../../planner/warm-budget.ts";
import { coldCostOf, type WarmCandidate, type WarmPlan } from "../../planner/warm-plan.ts";
import type { DesiredModel } from "../../rpc/generated/berth.ts";
import type { Swap } from "../../rpc/generated/history.ts";
import type { Arbiter } from "../arbiter/arbiter.ts";
import type { WorkloadView } from "../arbiter/snapshot.ts";
import type { Run } from "../arbiter/workload.ts";
import type { Launch } from "../engines/engine.ts";
import type { Bundle } from "../models/bundle.ts";
import type { CachedFile } from "./residency.ts";

export interface Candidate extends WarmCandidate {
  files: readonly CachedFile[];
}

export type Plan = WarmPlan<Candidate> & { budget: WarmBudget };

export interface CachedModel {
  desired: DesiredModel;
  spec: PlacementSpec;
  files: Bundle;
}

export type Queue = Pick<Arbiter<Run>, "changes" | "habits"> & {
  list(): (WorkloadView & { run?: { launch: Launch } })[];
};

export const filesOf = ({ files: { state } }: CachedModel): readonly CachedFile[] => (state.whole ? state.parts : []);

export const uidOf = ({ id }: WorkloadView): string => id.slice(0, id.indexOf("/"));

/** By uid. */
export function coldCostsOf(swaps: readonly Swap[]): Map<string, number | undefined> {
  const loads = swaps.map((swap) => ({ ...swap, loadMs: swap.milliseconds?.load ?? 0 }));
  return new Map([...groupBy(loads, ({ uid }) => uid)].map(([uid, own]) => [uid, coldCostOf(own)]));
}

/** Use is judged as of the node's latest request, so that the ranking stands still while the node is at rest. */
export function modelCandidates(
  models: readonly CachedModel[],
  queue: Queue,
  coldCosts: ReadonlyMap<string, number | undefined>,
): Candidate[] {
  const [{ habits }, workloads] = [queue, groupBy(queue.list(), uidOf)];
  const housed = models
    .filter((model) => model.desired.homes.length > 0 && model.files.state.whole)
    .map((model) => ({ model, ids: (workloads.get(model.desired.uid) ?? []).map(({ id }) => id) }));
  const lastAskedAt = (ids: string[]): number => Math.max(...ids.map((id) => habits.lastAskedAt(id)));
  const latest = lastAskedAt(housed.flatMap(({ ids }) => ids));
  return housed.map(({ model, ids }) => {
    const { desired, spec } = model;
    return {
      id: desired.uid,
      files: filesOf(model),
      prewarm: spec.prewarm,
      priority: spec.priority,
      residency: spec.residency,
      usesDirectIo: usesDirectIo(spec.args),
      idleMs: latest === -Infinity ? Infinity : latest - lastAskedAt(ids),
      turns: sum(ids, (id) => habits.frequencyOf(id, latest)),
      coldMsPerGiB: coldCosts.get(desired.uid),
    };
  });
}

/** Files that were asked for by their path. */
export const pathCandidate = (path: string, files: readonly CachedFile[]): Candidate => ({
  id: path,
  files,
  prewarm: "Never",
  priority: 0,
  residency: "OnDemand",
  usesDirectIo: false,
  idleMs: Infinity,
  turns: 0,
});
