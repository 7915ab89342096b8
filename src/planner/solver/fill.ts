// Dynamic programming over the boundaries between units. Each stage costs one pass over them.
import { CPU } from "../../api/gpu-node.ts";
import { MAX_SHARDS, nodesOf } from "../../api/model-placement.ts";
import type { Head, Stage } from "./head.ts";
import { bestOf, type Problem, type Seat, type Site, type Solution } from "./problem.ts";

export interface Place {
  site: Site;
  seat: Seat;
}

/** The quickest way found to cover the units before `end`. */
interface Path {
  end: number;
  seconds: number;
  stage?: Stage;
  before?: Path;
}

/** By `end`. */
type Reach = (Path | undefined)[];

export const placesOf = (sites: readonly Site[]): Place[] =>
  sites.flatMap((site) => site.seats.map((seat) => ({ site, seat })));

/** Improves `into` with every path of `reach` followed by at least one unit on the stage. */
function extend(head: Head, reach: Reach, stage: Stage | undefined, into: Reach): Reach {
  if (!stage) return into;
  const { heldBytes, units } = head;
  // The starts that still fit, of which each is later and slower than the one before. So the first is the best.
  const starts: Path[] = [];
  const scores: number[] = [];
  let [first, count] = [0, 0];
  for (let end = 1; end <= units; end++) {
    const start = reach[end - 1];
    if (start) {
      const score = start.seconds - head.secondsBefore(stage, start.end);
      while (count > first && (scores[count - 1] ?? 0) >= score) count--;
      starts[count] = start;
      scores[count++] = score;
    }
    const leastHeld = (heldBytes[end] ?? 0) - stage.roomBytes + (end === units ? stage.lastBytes : 0);
    while (first < count && (heldBytes[starts[first]?.end ?? 0] ?? 0) < leastHeld) first++;
    const before = first < count ? starts[first] : undefined;
    if (!before) continue;
    const seconds = before.seconds + head.secondsOf(stage, before.end, end);
    if (seconds < (into[end]?.seconds ?? Infinity)) into[end] = { end, seconds, stage, before };
  }
  return into;
}

const nowhere = ({ units }: Head): Reach => new Array<Path | undefined>(units + 1).fill(undefined);

function setOut(problem: Problem, head: Head, anchor: Seat): Reach {
  const start = nowhere(head);
  start[0] = { end: 0, seconds: head.baseSeconds };
  return problem.offloadsLayers ? extend(head, start, head.ramStage(anchor), nowhere(head)) : start;
}

function toSolution(head: Head, reach: Reach): Solution | undefined {
  const whole = reach[head.units];
  const shards = [];
  for (let path = whole; path?.stage && path.before; path = path.before)
    shards.unshift({ node: path.stage.seat.node, device: path.stage.seat.id, layers: path.end - path.before.end });
  if (!whole || shards.length > MAX_SHARDS) return undefined;
  const arrangement = { head: head.site.name, shards, cpuExperts: head.cpuExperts };
  return { arrangement, nodes: nodesOf(arrangement).length, seconds: whole.seconds };
}

/** The engine's own CPU takes only the first layers. */
const mustLead = (head: Head, { site, seat }: Place): boolean => site === head.site && seat.id === CPU;

/** The best counts for places in a given order. With `maySkip`, any but the head's last may be left out. */
export function fillInOrder(
  problem: Problem,
  head: Head,
  order: readonly Place[],
  maySkip: boolean,
): Solution | undefined {
  const anchor = order.findLast(({ site }) => site === head.site);
  if (!anchor || order.some((place, index) => index > 0 && mustLead(head, place))) return undefined;
  let reach = setOut(problem, head, anchor.seat);
  for (const place of order) {
    const stage = head.stageOf(place.site, place.seat, place === anchor);
    reach = extend(head, reach, stage, maySkip && place !== anchor ? reach.slice() : nowhere(head));
  }
  return toSolution(head, reach);
}

/** The best choice, order and counts of all. Its time doubles with each place. */
export function fillExactly(problem: Problem, head: Head, places: readonly Place[]): Solution | undefined {
  const withAnchor = (anchor: Place): Solution | undefined => {
    const anchorBit = 1 << places.indexOf(anchor);
    // By the set of places used, as bits. A set is complete before any larger one is looked at.
    const reaches = [setOut(problem, head, anchor.seat)];
    for (let used = 0; used < 1 << places.length; used++) {
      const reach = reaches[used];
      if (!reach?.some(Boolean)) continue;
      for (const [index, place] of places.entries()) {
        const isTooLate = (used & anchorBit && place.site === head.site) || (used > 0 && mustLead(head, place));
        if (used & (1 << index) || isTooLate) continue;
        const stage = head.stageOf(place.site, place.seat, place === anchor);
        extend(head, reach, stage, (reaches[used | (1 << index)] ??= nowhere(head)));
      }
    }
    return bestOf(reaches.flatMap((reach, used) => (used & anchorBit ? toSolution(head, reach) : [])));
  };
  return bestOf(places.filter(({ site }) => site === head.site).map(withAnchor));
}

/** Checks given counts, which must cover the model. */
export function fillAsGiven(head: Head, order: readonly Place[], counts: readonly number[]): Solution | undefined {
  const anchor = order.findLast(({ site }) => site === head.site);
  if (!anchor) return undefined;
  let path: Path | undefined = { end: 0, seconds: head.baseSeconds };
  for (const [index, place] of order.entries()) {
    if (!path || (index > 0 && mustLead(head, place))) return undefined;
    const reach = nowhere(head);
    reach[path.end] = path;
    const stage = head.stageOf(place.site, place.seat, place === anchor);
    path = extend(head, reach, stage, nowhere(head))[path.end + (counts[index] ?? 0)];
  }
  return toSolution(head, nowhere(head).with(head.units, path));
}
