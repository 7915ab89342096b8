import { CPU } from "../../api/gpu-node.ts";
import { MAX_SHARDS, nodesOf } from "../../api/model-placement.ts";
import { sum } from "../../api/units.ts";
import type { Head } from "./head.ts";
import { bestOf, type Seat, type Site, type Solution } from "./problem.ts";
import { capacityOf, extend, merge, startOf, type Reach } from "./reach.ts";

export interface Place {
  site: Site;
  seat: Seat;
}

export function placesOf(sites: readonly Site[]): Place[] {
  const places = [];
  for (const site of sites) for (const seat of site.seats) places.push({ site, seat });
  return places;
}

const setOut = (head: Head, anchor: Seat, restBytes: number): Reach =>
  head.problem.offloadsLayers ? extend(head, startOf(head), head.ramStage(anchor), restBytes) : startOf(head);

function toSolution(head: Head, reach: Reach): Solution | undefined {
  const whole = reach.at(-1);
  if (whole?.end !== head.costs.units) return undefined;
  const shards = [];
  for (let path = whole; path.stage && path.before; path = path.before)
    shards.push({ node: path.stage.seat.node, device: path.stage.seat.id, layers: path.end - path.before.end });
  if (shards.length > MAX_SHARDS) return undefined;
  const arrangement = { head: head.site.name, shards: shards.reverse(), cpuExperts: head.costs.cpuExperts };
  return { arrangement, nodes: nodesOf(arrangement).length, seconds: whole.seconds };
}

/** The engine's own CPU takes only the first layers. */
export const mustLead = (head: Head, { site, seat }: Place): boolean => site === head.site && seat.id === CPU;

/** The head's last place. Undefined if the engine cannot run the order. */
const anchorIn = (head: Head, order: readonly Place[]): Place | undefined =>
  order.some((place, index) => index > 0 && mustLead(head, place))
    ? undefined
    : order.findLast(({ site }) => site === head.site);

/** The best counts for places in a given order. With `maySkip`, any but the head's last may be left out. */
export function fillInOrder(head: Head, order: readonly Place[], maySkip: boolean): Solution | undefined {
  const anchor = anchorIn(head, order);
  if (!anchor) return undefined;
  const stages = order.map((place) => head.stageOf(place.site, place.seat, place === anchor));
  let restBytes = sum(stages, capacityOf);
  let reach = setOut(head, anchor.seat, restBytes);
  for (let index = 0; index < stages.length; index++) {
    const extended = extend(head, reach, stages[index], (restBytes -= capacityOf(stages[index])));
    reach = maySkip && order[index] !== anchor ? merge(reach, extended) : extended;
  }
  return toSolution(head, reach);
}

/** The best choice, order and counts of all. Its time doubles with each place. */
export function fillExactly(head: Head, places: readonly Place[]): Solution | undefined {
  const withAnchor = (anchor: Place): Solution | undefined => {
    const anchorBit = 1 << places.indexOf(anchor);
    const stages = places.map((place) => head.stageOf(place.site, place.seat, place === anchor));
    // By the set of places used, as bits. A set is complete before any larger one is looked at.
    const reaches = new Array<Reach>(1 << places.length).fill([]);
    reaches[0] = setOut(head, anchor.seat, sum(stages, capacityOf));
    reaches.forEach((reach, used) => {
      if (reach.length === 0) return;
      const restBytes = stages.reduce(
        (bytes, stage, index) => bytes + (used & (1 << index) ? 0 : capacityOf(stage)),
        0,
      );
      places.forEach((place, index) => {
        const isTooLate = (used & anchorBit && place.site === head.site) || (used > 0 && mustLead(head, place));
        const [next, stage] = [used | (1 << index), stages[index]];
        if (next === used || isTooLate) return;
        reaches[next] = merge(reaches[next] ?? [], extend(head, reach, stage, restBytes - capacityOf(stage)));
      });
    });
    return bestOf(reaches.map((reach, used) => (used & anchorBit ? toSolution(head, reach) : undefined)));
  };
  return bestOf(places.filter(({ site }) => site === head.site).map(withAnchor));
}

/** Checks given counts. */
export function fillAsGiven(head: Head, order: readonly Place[], counts: readonly number[]): Solution | undefined {
  const anchor = anchorIn(head, order);
  if (!anchor) return undefined;
  let [reach, boundary] = [startOf(head), 0];
  for (const [index, place] of order.entries()) {
    const wanted = (boundary += counts[index] ?? 0);
    const stage = head.stageOf(place.site, place.seat, place === anchor);
    reach = extend(head, reach, stage, Infinity).filter(({ end }) => end === wanted);
  }
  return toSolution(head, reach);
}
