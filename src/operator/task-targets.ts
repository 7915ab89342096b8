import { isFinished, type GpuTask, type Target } from "../api/gpu-task.ts";
import {
  heldHomes,
  homeKey,
  homesOf,
  isMoving,
  isWithin,
  spotOf,
  type ModelPlacement,
} from "../api/model-placement.ts";
import { isUnderWay, refusalFor, whyNotReady } from "../api/readiness.ts";
import { keyOf, namespaceOf } from "../api/resource.ts";
import { formatList } from "../api/units.ts";
import { choosePair, TOO_FEW_MODELS } from "../planner/benchmark-pair.ts";

export type Readiness = { start: Target[]; note?: string } | { wait: string } | { fail: string; mayBeLag?: true };

const isPinned = ({ spec }: ModelPlacement): boolean => spec.residency === "Pinned";

/** The homes that a task acts on, or why it cannot start. */
export function findTargets(task: GpuTask, placements: readonly ModelPlacement[]): Readiness {
  const readiness = findReach(task, placements);
  // The plan abandons such a move, which would otherwise load the model again.
  const meetsMove = task.spec.action === "Unload" && "start" in readiness && readiness.start.some(isInMove);
  return meetsMove ? { wait: "Ending a move of the model." } : readiness;
}

/** The homes that tasks are unloading, or are about to. */
export const homesBeingUnloaded = (tasks: readonly GpuTask[], placements: readonly ModelPlacement[]): Target[] =>
  tasks
    .filter((task) => task.spec.action === "Unload" && !isFinished(task))
    .map((task) => findReach(task, placements))
    .flatMap((readiness) => ("start" in readiness ? readiness.start : []));

/** Whether the model still exists, and no longer has this home. */
export function hasMoved({ placement, home }: Target, current: ModelPlacement | undefined): boolean {
  const placeOf = ({ head, shards }: Target["home"]): string => [head, ...shards.map(spotOf)].join();
  return (
    current?.metadata.uid === placement.metadata.uid &&
    homesOf(current).every((other) => placeOf(other) !== placeOf(home))
  );
}

function isInMove({ placement, home }: Target): boolean {
  const move = placement.status?.move;
  return move !== undefined && isMoving(move) && [move.from, homeKey(move.to)].includes(homeKey(home));
}

/** Only a task with a node and no model reaches beyond its own namespace, and an admission policy guards that. */
function findReach(task: GpuTask, placements: readonly ModelPlacement[]): Readiness {
  const { action, model, node, device, force } = task.spec;
  const own = placements.filter((placement) => namespaceOf(placement) === namespaceOf(task));
  if (action === "Benchmark") return findPair(task, own);
  if (task.spec.path !== undefined) return { start: [] };
  const targetsOf = (placement: ModelPlacement): Target[] =>
    (action === "Unload" ? heldHomes(placement.status ?? { homes: [] }) : homesOf(placement))
      // The files of a split are on its head alone.
      .filter((home) => (action === "Prewarm" ? (node ?? home.head) === home.head : isWithin(home, { node, device })))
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
  const where = `${device === undefined ? "" : `the device ${device} of `}${node ?? "any node"}`;
  return targets.length > 0 ? { start: targets } : { fail: `${name} has no home on ${where}.` };
}

/** The two homes of a benchmark. It chooses those that the task does not name. */
function findPair(task: GpuTask, own: readonly ModelPlacement[]): Readiness {
  const { model, models = model === undefined ? [] : [model], node, device } = task.spec;
  const named: Target[][] = [];
  for (const name of models) {
    const readiness = findTargets({ ...task, spec: { action: "Load", model: name, node, device } }, own);
    if (!("start" in readiness)) return readiness;
    const pinned = readiness.start.find(({ placement }) => isPinned(placement));
    if (pinned)
      return {
        fail: `${keyOf(pinned.placement.metadata)} is pinned, so it cannot be swapped out. Set its spec.residency to OnDemand.`,
      };
    named.push(readiness.start);
  }
  const pair = choosePair(own, { node, device }, named);
  if (!pair) return { fail: TOO_FEW_MODELS, mayBeLag: true };
  const isApart = pair[0].home.head !== pair[1].home.head;
  return { start: pair, note: isApart ? "They are on different nodes, so no round includes an eviction." : undefined };
}
