import type { GpuTask } from "../api/gpu-task.ts";
import { homesOf, nodesOf, type Home, type ModelPlacement } from "../api/model-placement.ts";
import { isUnderWay, refusalFor, whyNotReady } from "../api/readiness.ts";
import { keyOf, namespaceOf } from "../api/resource.ts";
import { formatList } from "../api/units.ts";
import { bestPair, eligibleContestants, TOO_FEW_MODELS } from "../planner/benchmark-pair.ts";

export interface Target {
  placement: ModelPlacement;
  home: Home;
}

export type Readiness = { start: Target[]; note?: string } | { wait: string } | { fail: string; mayBeLag?: true };

const isPinned = ({ spec }: ModelPlacement): boolean => spec.residency === "Pinned";

/**
 * The homes that a task acts on, or why it cannot start. Only a task with a node and no model reaches beyond its own
 * namespace, and an admission policy guards that.
 */
export function findTargets(task: GpuTask, placements: readonly ModelPlacement[]): Readiness {
  const { action, model, node, force } = task.spec;
  const own = placements.filter((placement) => namespaceOf(placement) === namespaceOf(task));
  if (action === "Benchmark") return findPair(task, own);
  if (task.spec.path !== undefined) return { start: [] };
  const targetsOf = (placement: ModelPlacement): Target[] =>
    homesOf(placement)
      // The files of a split are on its head alone.
      .filter((home) => node === undefined || (action === "Prewarm" ? [home.head] : nodesOf(home)).includes(node))
      .map((home) => ({ placement, home }));

  if (model === undefined) {
    const reached = node === undefined ? own : placements.filter((placement) => targetsOf(placement).length > 0);
    if (action === "Prewarm")
      return { start: reached.filter((placement) => !whyNotReady(placement)).flatMap(targetsOf) };
    const pinned = reached.filter(isPinned).map(({ metadata }) => keyOf(metadata));
    const note = pinned.length > 0 ? `Pinned models stay loaded: ${formatList(pinned)}.` : undefined;
    return { start: reached.filter((placement) => !isPinned(placement)).flatMap(targetsOf), note };
  }

  const placement = own.find(({ metadata }) => metadata.name === model);
  const name = keyOf({ namespace: namespaceOf(task), name: model });
  if (!placement) return { fail: `There is no ModelPlacement ${name}.`, mayBeLag: true };
  if (action === "Unload") {
    if (!isPinned(placement)) return { start: targetsOf(placement) };
    return force
      ? { start: targetsOf(placement), note: "It is pinned, so it loads again." }
      : { fail: `${name} is pinned, and would load again at once. Set its spec.residency to OnDemand or Suspended.` };
  }

  const notReady = whyNotReady(placement);
  if (notReady && isUnderWay(notReady)) return { wait: notReady.message };
  // Asking again is how an engine or a device that failed gets its next try.
  if (notReady && (homesOf(placement).length === 0 || !["EngineFailed", "DeviceFailed"].includes(notReady.reason)))
    return { fail: refusalFor(name, notReady).message, mayBeLag: true };
  const targets = targetsOf(placement);
  return targets.length > 0 ? { start: targets } : { fail: `${name} has no home on ${node ?? "any node"}.` };
}

/** The two homes of a benchmark. It chooses those that the task does not name. */
function findPair(task: GpuTask, own: readonly ModelPlacement[]): Readiness {
  const { model, models = model === undefined ? [] : [model], node } = task.spec;
  const named: Target[][] = [];
  for (const name of models) {
    const readiness = findTargets({ ...task, spec: { action: "Load", model: name, node } }, own);
    if (!("start" in readiness)) return readiness;
    const pinned = readiness.start.find(({ placement }) => isPinned(placement));
    if (pinned)
      return {
        fail: `${keyOf(pinned.placement.metadata)} is pinned, so it cannot be swapped out. Set its spec.residency to OnDemand.`,
      };
    named.push(readiness.start);
  }
  const eligible = eligibleContestants(own, node);
  const pair = bestPair(named[0] ?? eligible, named[1] ?? eligible);
  if (!pair) return { fail: TOO_FEW_MODELS, mayBeLag: true };
  const isApart = pair[0].home.head !== pair[1].home.head;
  return { start: pair, note: isApart ? "They are on different nodes, so no round includes an eviction." : undefined };
}
