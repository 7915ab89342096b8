import { firstTrue } from "../../api/collections.ts";
import type { Footprint } from "../footprint.ts";
import { fillAsGiven, fillInOrder, type Place } from "./fill.ts";
import { countsFor, hasOverrides, namedOrders } from "./overrides.ts";
import { bestOf, type Problem, type Site, type Solution, type Wishes } from "./problem.ts";
import { Search } from "./search.ts";

export interface Solved extends Solution {
  /** The nodes that were weighed. */
  shortlist: string[];
}

type Method = (search: Search, problem: Problem) => Solution | undefined;

/**
 * The devices, order and layer counts with the least predicted time per token. One node comes before several. Within
 * each of the two, as little as possible stays in RAM: nothing, then the fewest layers' experts, then whole layers.
 */
export function solve(footprint: Footprint, sites: readonly Site[], wishes: Wishes): Solved | undefined {
  const attempt = (method: Method, mostCpuExperts: number, offloadsLayers: boolean): Solved | undefined => {
    const problem = { footprint, mostCpuExperts, offloadsLayers, mlock: wishes.mlock ?? false };
    const search = new Search(problem);
    const solution = method(search, problem);
    return solution && { ...solution, shortlist: [...search.shortlist].map(({ name }) => name) };
  };
  const expertLayers =
    wishes.cpuOffload === "Never" ? 0 : footprint.units.findLastIndex(({ expertBytes }) => expertBytes > 0) + 1;

  for (const method of methodsFor(sites, wishes)) {
    const whole = attempt(method, 0, false);
    if (whole) return whole;
    const fewest = firstTrue(1, expertLayers, (count) => attempt(method, count, false) !== undefined);
    if (fewest !== undefined) return attempt(method, fewest, false);
    const partial = wishes.cpuOffload === "Layers" && !wishes.tensorSplit && attempt(method, expertLayers, true);
    if (partial) return partial;
  }
  return undefined;
}

function methodsFor(sites: readonly Site[], wishes: Wishes): Method[] {
  if (hasOverrides(wishes)) {
    const orders = namedOrders(wishes, sites).filter((order) => mayWorkTogether(order, wishes));
    return [(search, problem) => bestOf(orders.map((order) => solveInOrder(search, problem, order, wishes)))];
  }
  const withinNode: Method = (search) => search.withinNode(sites);
  const acrossNodes: Method = (search) => search.acrossNodes(sites);
  if (wishes.split !== "Never") return wishes.split === "Auto" ? [withinNode, acrossNodes] : [withinNode];
  const single = sites.flatMap((site) => site.seats.map((seat) => ({ ...site, seats: [seat] })));
  return [(search) => search.withinNode(single)];
}

function mayWorkTogether(order: readonly Place[], { split }: Wishes): boolean {
  const [first, ...others] = new Set(order.map(({ site }) => site));
  return others.every(({ build }) => split === "Auto" && build !== undefined && build === first?.build);
}

function solveInOrder(search: Search, problem: Problem, order: Place[], { tensorSplit }: Wishes): Solution | undefined {
  const sites = [...new Set(order.map(({ site }) => site))];
  // Within a node, given counts leave nothing to weigh.
  if (sites.length > 1 || (order.length > 1 && !tensorSplit)) for (const site of sites) search.shortlist.add(site);
  const counts = tensorSplit && countsFor(tensorSplit, problem.footprint.units.length);
  const heads = sites.filter(({ mayHead }) => mayHead).map((site) => search.headAt(site));
  return bestOf(
    heads.map((head) => (counts ? fillAsGiven(head, order, counts) : fillInOrder(problem, head, order, false))),
  );
}
