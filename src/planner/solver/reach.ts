// Dynamic programming over the boundaries between units. Each stage costs one pass over them.
import type { Head, Stage } from "./head.ts";

/** The quickest way found to cover the units before `end`. */
export interface Path {
  end: number;
  seconds: number;
  stage: Stage | undefined;
  before: Path | undefined;
}

/** In order of `end`, with one path for each. */
export type Reach = readonly Path[];

export const startOf = (head: Head): Reach => [
  { end: 0, seconds: head.baseSeconds, stage: undefined, before: undefined },
];

/** The most that a stage can hold. */
export const capacityOf = (stage: Stage | undefined): number =>
  stage ? Math.max(0, stage.roomBytes - Math.min(0, stage.lastBytes)) : 0;

/** Every path of `reach` followed by at least one unit on the stage, but for those that leave more than `restBytes`. */
export function extend(head: Head, reach: Reach, stage: Stage | undefined, restBytes: number): Reach {
  const extended: Path[] = [];
  if (!stage || !reach[0]) return extended;
  const { heldBytes, units, wholeBytes } = head.costs;
  const leastBytes = wholeBytes - restBytes;
  let end = reach[0].end + 1;
  while ((heldBytes[end] ?? Infinity) < leastBytes) end++;

  // The starts that still fit, of which each is later and slower than the one before. So the first is the best.
  const starts: Path[] = [];
  const scores: number[] = [];
  for (let first = 0, count = 0, taken = 0; end <= stage.mostUnits; end++) {
    for (; taken < reach.length; taken++) {
      const start = reach[taken];
      if (!start || start.end >= end) break;
      const score = start.seconds - head.secondsBefore(stage, start.end);
      while (count > first && (scores[count - 1] ?? 0) >= score) count--;
      starts[count] = start;
      scores[count++] = score;
    }
    const isLast = end === units;
    const leastHeld = (heldBytes[end] ?? 0) - stage.roomBytes + (isLast ? stage.lastBytes : 0);
    while (first < count && (heldBytes[starts[first]?.end ?? 0] ?? 0) < leastHeld) first++;
    if (first < count) {
      const fixedSeconds = stage.tripSeconds + (isLast ? stage.lastSeconds : 0);
      const seconds = (scores[first] ?? 0) + head.secondsBefore(stage, end) + fixedSeconds;
      extended.push({ end, seconds, stage, before: starts[first] });
    } else if (taken === reach.length) break;
  }
  return extended;
}

/** The quicker path of the two for each end. */
export function merge(one: Reach, other: Reach): Reach {
  if (one.length === 0 || other.length === 0) return one.length === 0 ? other : one;
  const merged: Path[] = [];
  let taken = 0;
  for (const path of one) {
    let best = path;
    for (; taken < other.length; taken++) {
      const rival = other[taken];
      if (!rival || rival.end > path.end) break;
      if (rival.end < path.end) merged.push(rival);
      else if (rival.seconds < path.seconds) best = rival;
    }
    merged.push(best);
  }
  return merged.concat(other.slice(taken));
}
