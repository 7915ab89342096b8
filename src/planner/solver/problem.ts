import type { PlacementSpec } from "../../api/model-placement.ts";
import { sum } from "../../api/units.ts";
import type { Arrangement } from "../charges.ts";
import type { Footprint } from "../footprint.ts";

export interface Link {
  /** Of a round trip. */
  latencySeconds: number;
  bytesPerSecond: number;
}

/** A device, as far as one model may use it. */
export interface Seat {
  node: string;
  id: string;
  roomBytes: number;
  bytesPerSecond: number;
}

/** A node, as far as one model may use it. */
export interface Site {
  name: string;
  seats: Seat[];
  /** Its id is that of a seat if the two share their memory. */
  ram: { id: string; roomBytes: number; lockableBytes: number };
  mayHead: boolean;
  /** Sites work together only if they have the same. Absent if it works with none. */
  build?: string;
  /** Undefined if it cannot reach that node. */
  linkTo(node: string): Link | undefined;
}

export type Wishes = Pick<PlacementSpec, "split" | "cpuOffload" | "devices" | "tensorSplit" | "mlock">;

export interface Problem {
  footprint: Footprint;
  /** The most layers whose experts may stay in the head's RAM. */
  mostCpuExperts: number;
  /** Whether the first layers stay there whole. */
  offloadsLayers: boolean;
  mlock: boolean;
}

export interface Solution {
  arrangement: Arrangement;
  nodes: number;
  /** Predicted, for each generated token. */
  seconds: number;
}

export const roomOf = ({ seats }: Site): number => sum(seats, ({ roomBytes }) => Math.max(0, roomBytes));

/** Fewer nodes come first, then a single device, then the shorter time. */
export function isBetter(one: Solution | undefined, other: Solution | undefined): one is Solution {
  if (!one || !other) return one !== undefined;
  const isSplit = ({ arrangement }: Solution): number => Number(arrangement.shards.length > 1);
  return (one.nodes - other.nodes || isSplit(one) - isSplit(other) || one.seconds - other.seconds) < 0;
}

export const bestOf = (solutions: readonly (Solution | undefined)[]): Solution | undefined =>
  solutions.reduce((best, next) => (isBetter(next, best) ? next : best), undefined);
