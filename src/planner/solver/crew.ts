import { MAX_SHARDS } from "../../api/model-placement.ts";
import { mustLead, placesOf, type Place } from "./fill.ts";
import type { Head, Stage } from "./head.ts";
import type { Site } from "./problem.ts";
import { capacityOf } from "./reach.ts";

/** The places of a team under one head, and the orders of them that are worth a try when there are too many to try all. */
export class Crew {
  /** The fastest first. */
  readonly places: Place[];
  /** The head's largest. */
  private readonly anchor: Place | undefined;

  constructor(
    readonly head: Head,
    readonly team: readonly Site[],
  ) {
    const all = placesOf(team);
    let anchor: Place | undefined;
    for (const place of all)
      if (place.site === head.site && place.seat.roomBytes >= (anchor?.seat.roomBytes ?? -Infinity)) anchor = place;
    this.anchor = anchor;
    // The engine takes only so many, so the smallest are left out.
    const most = MAX_SHARDS - Number(head.problem.offloadsLayers);
    const rank = (place: Place): number => (place === anchor ? Number.MAX_VALUE : place.seat.roomBytes);
    this.places = all.length > most ? all.sort((a, b) => rank(b) - rank(a)).slice(0, most) : all;
    this.places.sort((a, b) => b.seat.bytesPerSecond - a.seat.bytesPerSecond);
  }

  /** The time if units could be cut anywhere, and the fastest places were filled first. Infinite if they are too small. */
  roughSeconds(): number {
    const { costs, site, problem, baseSeconds } = this.head;
    let [leftBytes, seconds] = [costs.wholeBytes, baseSeconds];
    const readShare = (costs.readBytes[costs.units] ?? 0) / leftBytes;
    for (const place of this.places) {
      const stage = this.stageOf(place, place === this.anchor);
      const bytes = Math.min(leftBytes, capacityOf(stage));
      if (stage && bytes > 0) seconds += stage.tripSeconds + (bytes * readShare) / place.seat.bytesPerSecond;
      leftBytes -= bytes;
    }
    if (leftBytes > 0 && !problem.offloadsLayers) return Infinity;
    return seconds + (leftBytes * readShare) / site.ram.bytesPerSecond;
  }

  /** The head's largest comes last, so that it has room for the extras, and the logits need not cross the network. */
  usualOrder(): Place[] {
    const { places, anchor } = this;
    return this.runnable(anchor ? [...places.filter((place) => place !== anchor), anchor] : places);
  }

  /**
   * From the last unit backwards, each range goes to the place that it fills best. The slow places that would not be
   * full are left for the first units.
   */
  tightOrder(last: Place): Place[] {
    let leftBytes = this.head.costs.wholeBytes;
    const isFull = (place: Place): boolean => (leftBytes -= capacityOf(this.stageOf(place, false))) > 0;
    const waiting = this.places.filter((place) => isFull(place) && place !== last);
    const order = [last];
    let hasAnchor = last.site === this.head.site;
    let { from } = this.fitBefore(this.head.costs.units, this.stageOf(last, true));
    while (waiting.length > 0) {
      let best = { index: 0, from, spareBytes: Infinity };
      for (const [index, place] of waiting.entries()) {
        const fit = this.fitBefore(from, this.stageOf(place, !hasAnchor));
        if (fit.spareBytes < best.spareBytes) best = { index, from: fit.from, spareBytes: fit.spareBytes };
      }
      order.unshift(...waiting.splice(best.index, 1));
      hasAnchor ||= order[0]?.site === this.head.site;
      from = best.from;
    }
    return this.runnable([...this.places.filter((place) => !order.includes(place)), ...order]);
  }

  /** The longest range that ends at a boundary. */
  private fitBefore(to: number, stage: Stage | undefined): { from: number; spareBytes: number } {
    const { heldBytes, units } = this.head.costs;
    const roomBytes = stage ? stage.roomBytes - (to === units ? stage.lastBytes : 0) : 0;
    const leastHeld = (heldBytes[to] ?? 0) - roomBytes;
    let from = to;
    while (from > 0 && (heldBytes[from - 1] ?? 0) >= leastHeld) from--;
    return { from, spareBytes: (heldBytes[from] ?? 0) - leastHeld };
  }

  private stageOf({ site, seat }: Place, mayAnchor: boolean): Stage | undefined {
    return this.head.stageOf(site, seat, mayAnchor && site === this.head.site);
  }

  private runnable(order: Place[]): Place[] {
    const leader = order.find((place) => mustLead(this.head, place));
    return leader ? [leader, ...order.filter((place) => place !== leader)] : order;
  }
}
