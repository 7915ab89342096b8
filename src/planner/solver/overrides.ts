import { spotOf } from "../../api/model-placement.ts";
import { sum } from "../../api/units.ts";
import { placesOf, type Place } from "./fill.ts";
import type { Site, Wishes } from "./problem.ts";

export const hasOverrides = ({ devices, tensorSplit }: Wishes): boolean => Boolean(devices ?? tensorSplit);

/** Whether an entry of `spec.devices` stands for this device. */
export const isNamedBy = (entry: string, shard: { node: string; device: string }): boolean =>
  entry === shard.device || entry === spotOf(shard);

/** Each list of places that the user's `devices` or `tensorSplit` may mean. */
export function namedOrders({ devices, tensorSplit = [] }: Wishes, sites: readonly Site[]): Place[][] {
  const everywhere = new Map(placesOf(sites).map((place) => [`${place.site.name}/${place.seat.id}`, place]));
  const isSpelledOut = devices?.every((entry) => everywhere.has(entry));
  return (isSpelledOut ? sites.slice(0, 1) : sites).flatMap((site) => {
    const entries = devices ?? tensorSplit.map((_, index) => site.listed[index] ?? "");
    const order = entries.flatMap((entry) => everywhere.get(entry) ?? everywhere.get(`${site.name}/${entry}`) ?? []);
    return new Set(order).size === entries.length ? [order] : [];
  });
}

/** How llama.cpp divides units by `--tensor-split`: each goes to the first device whose share of them reaches past it. */
export function countsFor(proportions: readonly number[], units: number): number[] {
  const total = Math.fround(sum(proportions, (share) => share));
  let reached = 0;
  const fractions = proportions.map((share) => Math.fround((reached = Math.fround(reached + share)) / total));
  const counts = proportions.map(() => 0);
  for (let unit = 0, device = 0; unit < units; unit++) {
    while (device < counts.length - 1 && (fractions[device] ?? 1) <= Math.fround(unit / units)) device++;
    counts[device] = (counts[device] ?? 0) + 1;
  }
  return counts;
}
