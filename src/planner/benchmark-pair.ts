import { orderBy } from "../api/collections.ts";
import type { Target } from "../api/gpu-task.ts";
import { homesOf, isWithin, type ModelPlacement, type Scope } from "../api/model-placement.ts";
import { whyNotReady } from "../api/readiness.ts";

export type Pair = [Target, Target];

/** Bounds the number of pairs on a large fleet. */
const MOST_CONSIDERED = 64;

/** The two homes of a benchmark, among one namespace's placements. It chooses those that are not named. */
export function choosePair(
  placements: readonly ModelPlacement[],
  scope: Scope,
  named: readonly Target[][] = [],
): Pair | undefined {
  const eligible = eligibleTargets(placements, scope);
  return bestPair(named[0] ?? eligible, named[1] ?? eligible);
}

/** Prefers two that really compete for a device, then chat models, then different files. Ties go to the earlier. */
function bestPair(firsts: readonly Target[], seconds: readonly Target[]): Pair | undefined {
  const pairs = firsts.flatMap((a) => seconds.filter((b) => b.placement !== a.placement).map((b): Pair => [a, b]));
  const sharesDevice = ([a, b]: Pair): boolean =>
    a.home.shards.some(({ node, device }) => b.home.shards.some((on) => on.node === node && on.device === device));
  return pairs.sort(
    orderBy(
      (pair) => !sharesDevice(pair),
      ([a, b]) => a.home.head !== b.home.head,
      (pair) => pair.some(({ placement }) => placement.status?.model?.kind !== "Chat"),
      ([a, b]) => a.placement.spec.source === b.placement.spec.source,
    ),
  )[0];
}

/** The homes that a benchmark may choose by itself: those in RAM first, then the smallest, so that it ends soon. */
const eligibleTargets = (placements: readonly ModelPlacement[], scope: Scope): Target[] =>
  placements
    .filter((placement) => placement.spec.residency === "OnDemand" && !whyNotReady(placement))
    .sort(
      orderBy(
        ({ status }) => status?.phase === "Cold",
        ({ status }) => status?.model?.fileBytes ?? Infinity,
        ({ metadata }) => metadata.name,
      ),
    )
    .flatMap((placement) => homesOf(placement).map((home) => ({ placement, home })))
    .filter(({ home }) => (scope.node ?? home.head) === home.head && isWithin(home, scope))
    .slice(0, MOST_CONSIDERED);

export const TOO_FEW_MODELS = "A benchmark needs two models of one namespace that are Ready and not pinned.";
