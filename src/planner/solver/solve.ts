import { firstTrue } from "../../api/collections.ts";
import { sum } from "../../api/units.ts";
import type { Footprint } from "../footprint.ts";
import { Attempt } from "./attempt.ts";
import { fillAsGiven, fillInOrder, type Place } from "./fill.ts";
import { countsFor, hasOverrides, namedOrders } from "./overrides.ts";
import { bestOf, type Problem, type Site, type Solution, type Wishes } from "./problem.ts";
import { Ranking } from "./ranking.ts";
import { acrossNodes, withinNode } from "./search.ts";

export interface Solved extends Solution {
  /** The nodes that were weighed. */
  shortlist: string[];
}

interface Method extends Pick<Problem, "hasWorkers"> {
  search: (attempt: Attempt) => Solution | undefined;
}

/**
 * The devices, order and layer counts with the least predicted time per token. One node comes before several. Within
 * each of the two, as little as possible stays in RAM: nothing, then the fewest layers' experts, then whole layers.
 * With `anyWillDo` it gives the first solution that it finds, and beyond six devices may miss the tightest fits.
 */
export function solve(sites: readonly Site[], wishes: Wishes, anyWillDo = false): Solved | undefined {
  const footprint = lightestOf(sites);
  if (!footprint) return undefined;
  const expertLayers =
    wishes.cpuOffload === "Never" ? 0 : footprint.units.findLastIndex(({ expertBytes }) => expertBytes > 0) + 1;
  const plain = { mostCpuExperts: 0, offloadsLayers: false, mlock: wishes.mlock ?? false, anyWillDo };

  for (const { search, hasWorkers } of methodsFor(sites, footprint, wishes)) {
    const tryWith = (change: Partial<Problem>): Solved | undefined => {
      const attempt = new Attempt({ ...plain, hasWorkers, ...change });
      const solution = search(attempt);
      return solution && { ...solution, shortlist: [...attempt.shortlist].map(({ name }) => name) };
    };
    const withExperts = (): Solved | undefined => {
      const isEnough = (count: number): boolean => tryWith({ mostCpuExperts: count, anyWillDo: true }) !== undefined;
      const fewest = (anyWillDo ? undefined : firstTrue(1, expertLayers, isEnough)) ?? expertLayers;
      return fewest > 0 ? tryWith({ mostCpuExperts: fewest }) : undefined;
    };
    const withLayers = (): Solved | undefined =>
      wishes.cpuOffload === "Layers" && !wishes.tensorSplit
        ? tryWith({ mostCpuExperts: expertLayers, offloadsLayers: true })
        : undefined;
    const solved = tryWith({}) ?? withExperts() ?? withLayers();
    if (solved) return solved;
  }
  return undefined;
}

/** Each head goes by its own footprint. This one guides the search, so that it rules out none of them. */
function lightestOf(sites: readonly Site[]): Footprint | undefined {
  let [lightest, leastBytes]: [Footprint | undefined, number] = [undefined, Infinity];
  for (const footprint of new Set(sites.map((site) => site.footprint))) {
    const bytes = footprint ? sum(footprint.units, ({ weightsBytes, kvBytes }) => weightsBytes + kvBytes) : Infinity;
    if (bytes < leastBytes) [lightest, leastBytes] = [footprint, bytes];
  }
  return lightest;
}

function methodsFor(sites: readonly Site[], footprint: Footprint, wishes: Wishes): Method[] {
  if (hasOverrides(wishes)) {
    const orders = namedOrders(wishes, sites).filter((order) => mayWorkTogether(order, wishes));
    const hasWorkers = orders.some((order) => order.some(({ site }) => site !== order[0]?.site));
    return [{ hasWorkers, search: (attempt) => bestOf(orders.map((order) => solveInOrder(attempt, order, wishes))) }];
  }
  const apart = (site: Site): Site[] => site.seats.map((seat) => ({ ...site, seats: [seat] }));
  const ranking = new Ranking(wishes.split === "Never" ? sites.flatMap(apart) : sites, footprint);
  const searches = wishes.split === "Auto" ? [withinNode, acrossNodes] : [withinNode];
  return searches.map((search) => ({
    hasWorkers: search === acrossNodes,
    search: (attempt) => search(attempt, ranking),
  }));
}

function mayWorkTogether(order: readonly Place[], { split }: Wishes): boolean {
  const [first, ...others] = new Set(order.map(({ site }) => site));
  return others.every(({ build }) => split === "Auto" && build !== undefined && build === first?.build);
}

function solveInOrder(attempt: Attempt, order: Place[], { tensorSplit }: Wishes): Solution | undefined {
  const sites = [...new Set(order.map(({ site }) => site))];
  const heads = sites.flatMap((site) => attempt.headAt(site) ?? []);
  const solution = bestOf(
    heads.map((head) =>
      tensorSplit
        ? fillAsGiven(head, order, countsFor(tensorSplit, head.costs.units))
        : fillInOrder(head, order, false),
    ),
  );
  // Within a node, given counts leave nothing to weigh.
  if (solution && (sites.length > 1 || (order.length > 1 && !tensorSplit))) attempt.weigh(sites);
  return solution;
}
