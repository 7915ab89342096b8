import { orderBy } from "../api/collections.ts";
import { homesOf, type Home, type ModelPlacement } from "../api/model-placement.ts";
import { whyNotReady } from "../api/readiness.ts";

export interface Contestant {
  placement: ModelPlacement;
  home: Home;
}

export type Pair = [Contestant, Contestant];

/** Bounds the number of pairs on a large fleet. */
const MOST_CONSIDERED = 64;

const contestantsOf = (placement: ModelPlacement, node: string | undefined): Contestant[] =>
  homesOf(placement)
    .filter(({ head }) => (node ?? head) === head)
    .map((home) => ({ placement, home }));

/** Prefers two that really compete for a device, then chat models, then different files. Ties go to the earlier. */
export function bestPair(firsts: readonly Contestant[], seconds: readonly Contestant[]): Pair | undefined {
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
export const eligibleContestants = (placements: readonly ModelPlacement[], node: string | undefined): Contestant[] =>
  placements
    .filter((placement) => placement.spec.residency === "OnDemand" && !whyNotReady(placement))
    .sort(
      orderBy(
        ({ status }) => status?.phase === "Cold",
        ({ status }) => status?.model?.fileBytes ?? Infinity,
        ({ metadata }) => metadata.name,
      ),
    )
    .flatMap((placement) => contestantsOf(placement, node))
    .slice(0, MOST_CONSIDERED);

export const TOO_FEW_MODELS = "A benchmark needs two models of one namespace that are Ready and not pinned.";
