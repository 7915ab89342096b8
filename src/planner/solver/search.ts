import { groupBy, orderBy } from "../../api/collections.ts";
import { CPU } from "../../api/gpu-node.ts";
import { MAX_SHARDS } from "../../api/model-placement.ts";
import { sum } from "../../api/units.ts";
import { fillExactly, fillInOrder, placesOf, type Place } from "./fill.ts";
import { Head } from "./head.ts";
import { bestOf, isBetter, roomOf, type Problem, type Site, type Solution } from "./problem.ts";

export const EXACT_UP_TO = 6;
/** How many of the largest nodes, and of the fastest, are weighed beyond those that are needed. */
const SPARES = 6;
const MOST_ROUNDS = 3;

/** Finds where one problem is solved best: exactly among a few devices, and from a shortlist among more. */
export class Search {
  /** The nodes that it has weighed, whose measurements therefore matter. */
  readonly shortlist = new Set<Site>();
  private readonly heads = new Map<Site, Head>();
  /** No set of devices with less room can hold the model. */
  private readonly leastBytes: number;

  constructor(private readonly problem: Problem) {
    const { footprint, mostCpuExperts, offloadsLayers } = problem;
    const bytes = sum(footprint.units, ({ weightsBytes, kvBytes }) => weightsBytes + kvBytes) - footprint.tiedBytes;
    const movedBytes = sum(footprint.units.slice(0, mostCpuExperts), ({ expertBytes }) => expertBytes);
    this.leastBytes = offloadsLayers ? 0 : bytes - movedBytes;
  }

  headAt(site: Site): Head {
    const head = this.heads.get(site) ?? new Head(this.problem, site);
    this.heads.set(site, head);
    return head;
  }

  withinNode(sites: readonly Site[]): Solution | undefined {
    const large = sites.filter((site) => site.mayHead && roomOf(site) >= this.leastBytes);
    return bestOf(this.pick(large, 0).map((site) => this.among([site])));
  }

  acrossNodes(sites: readonly Site[]): Solution | undefined {
    const groups = [...groupBy(sites, ({ build }) => build)];
    return bestOf(
      groups.map(([build, group]) => {
        if (build === undefined || group.length < 2 || sum(group, roomOf) < this.leastBytes) return undefined;
        if (sum(group, ({ seats }) => seats.length) > EXACT_UP_TO) return this.fromShortlist(group);
        return this.among(this.pick(group, group.length));
      }),
    );
  }

  /** The largest and the fastest. */
  private pick(sites: readonly Site[], needed: number): Site[] {
    const first = (key: (site: Site) => number, count: number): Site[] =>
      sites
        .map((site) => ({ site, key: key(site) }))
        .sort((a, b) => b.key - a.key)
        .slice(0, count)
        .map(({ site }) => site);
    const picked = new Set([...first(roomOf, needed + SPARES), ...first(speedOf, SPARES)]);
    for (const site of picked) this.shortlist.add(site);
    return [...picked];
  }

  /** Takes the fewest nodes that hold the model, the largest first, and then exchanges them for faster ones. */
  private fromShortlist(group: readonly Site[]): Solution | undefined {
    const largest = group.map((site) => ({ site, room: roomOf(site) })).sort((a, b) => b.room - a.room);
    const heads = largest.filter(({ site }) => site.mayHead).slice(0, 2);
    const teams = heads.map(({ site: head }) => [
      head,
      ...largest.filter(({ site }) => site !== head && head.linkTo(site.name)).map(({ site }) => site),
    ]);
    for (let count = 2; count <= Math.min(group.length, MAX_SHARDS); count++) {
      for (const team of teams.map((sites) => sites.slice(0, count))) {
        if (sum(team, roomOf) < this.leastBytes || !this.inUsualOrders(team)) continue;
        const neededBytes = this.leastBytes - sum(team.slice(0, -1), roomOf);
        const useful = largest.filter(({ room }) => room >= neededBytes).map(({ site }) => site);
        return this.among(this.improve(team, this.pick(useful, count)));
      }
    }
    return undefined;
  }

  private improve(start: Site[], candidates: readonly Site[]): Site[] {
    let [team, best] = [start, this.inUsualOrders(start)];
    for (let round = 0, before; round < MOST_ROUNDS && best !== before; round++) {
      before = best;
      for (const newcomer of candidates) {
        if (team.includes(newcomer)) continue;
        const exchanges = team.map((_, index, all) => all.with(index, newcomer));
        for (const next of exchanges.filter((sites) => sum(sites, roomOf) >= this.leastBytes)) {
          const head = next.find(({ name }) => name === best?.arrangement.head) ?? newcomer;
          const solution = this.inOrder(head, usualOrder(next, head));
          if (isBetter(solution, best)) [team, best] = [next, solution];
        }
      }
      best = bestOf([best, this.inUsualOrders(team)]);
    }
    return team;
  }

  private among(sites: readonly Site[]): Solution | undefined {
    const [places, heads] = [placesOf(sites), sites.filter(({ mayHead }) => mayHead)];
    if (places.length <= EXACT_UP_TO)
      return bestOf(heads.map((site) => fillExactly(this.problem, this.headAt(site), places)));

    // The output layer differs most from the others, so each place is tried as the last.
    const usual = this.inUsualOrders(sites);
    const head = sites.find(({ name }) => name === usual?.arrangement.head) ?? heads[0];
    if (!head) return undefined;
    const orders = usualOrder(sites, head).map((last, index, order) => [...order.toSpliced(index, 1), last]);
    return bestOf([usual, ...orders.map((order) => this.inOrder(head, order))]);
  }

  private inUsualOrders(sites: readonly Site[]): Solution | undefined {
    return bestOf(sites.map((head) => this.inOrder(head, usualOrder(sites, head))));
  }

  private inOrder(head: Site, order: readonly Place[]): Solution | undefined {
    return head.mayHead ? fillInOrder(this.problem, this.headAt(head), order, true) : undefined;
  }
}

/** The speed of its memory as a whole. */
const speedOf = (site: Site): number =>
  roomOf(site) / (sum(site.seats, ({ roomBytes, bytesPerSecond }) => Math.max(0, roomBytes) / bytesPerSecond) || 1);

/** The head's CPU first, as it must be, or its GPUs last, so that the logits need not cross the network. */
const usualOrder = (sites: readonly Site[], head: Site): Place[] =>
  placesOf(sites).sort(
    orderBy(
      ({ site, seat }) => (site !== head ? 0 : seat.id === CPU ? -1 : 1),
      ({ seat }) => seat.roomBytes,
    ),
  );
