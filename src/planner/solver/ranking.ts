import { sum } from "../../api/units.ts";
import type { Footprint } from "../footprint.ts";
import { Costs } from "./costs.ts";
import { hasOwnRam, type Problem, type Seat, type Site } from "./problem.ts";

/** A node at a glance. */
export interface Candidate {
  site: Site;
  /** What its devices could hold of the units, and what the largest could. */
  bytes: number;
  widestBytes: number;
  /** Of the part of its memory that the model would fill, the fastest first. */
  bytesPerSecond: number;
}

/** The fleet by rough figures, which say where a search is worth its time. */
export class Ranking {
  readonly largest: Candidate[];
  readonly widest: Candidate[];
  readonly fastest: Candidate[];
  private readonly costs: Costs;

  constructor(
    sites: readonly Site[],
    private readonly footprint: Footprint,
  ) {
    this.costs = new Costs({ ...footprint, excessBytes: {} }, 0, { offloadsLayers: false, hasWorkers: false });
    const candidates = sites.map((site) => this.rate(site));
    this.largest = candidates.toSorted((a, b) => b.bytes - a.bytes);
    this.widest = this.largest.toSorted((a, b) => b.widestBytes - a.widestBytes);
    this.fastest = this.largest.toSorted((a, b) => b.bytesPerSecond - a.bytesPerSecond);
  }

  /** For each head, the least that the devices must hold, once its RAM has taken what it may. */
  leastBytes({ mostCpuExperts, offloadsLayers }: Problem): (head: Site) => number {
    const { units, tiedBytes } = this.footprint;
    const expertBytes = sum(units.slice(0, mostCpuExperts), (unit) => unit.expertBytes);
    const movableBytes = offloadsLayers ? Infinity : expertBytes;
    return (head) =>
      this.costs.wholeBytes - tiedBytes - (hasOwnRam(head) ? Math.min(movableBytes, head.ram.roomBytes) : 0);
  }

  private rate(site: Site): Candidate {
    const fastestFirst = (a: Seat, b: Seat): number => b.bytesPerSecond - a.bytesPerSecond;
    let [bytes, widestBytes, filledBytes, seconds] = [0, 0, 0, 0];
    for (const seat of site.seats.toSorted(fastestFirst)) {
      const netBytes = Math.max(0, seat.roomBytes - this.costs.overheadOf(seat, "local").deviceBytes);
      const shareBytes = Math.min(netBytes, this.costs.wholeBytes - filledBytes);
      bytes += netBytes;
      widestBytes = Math.max(widestBytes, netBytes);
      filledBytes += shareBytes;
      seconds += shareBytes / seat.bytesPerSecond;
    }
    return { site, bytes, widestBytes, bytesPerSecond: filledBytes / (seconds || 1) };
  }
}
