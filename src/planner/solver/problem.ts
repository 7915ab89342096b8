import { CPU } from "../../api/gpu-node.ts";
import type { PlacementSpec } from "../../api/model-placement.ts";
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
  /** In order of id. */
  seats: Seat[];
  /** Their ids in the order in which the node lists them. */
  listed: string[];
  /** Its id is that of a seat if the two share their memory. */
  ram: { id: string; roomBytes: number; lockableBytes: number; bytesPerSecond: number };
  mayHead: boolean;
  /** If it may be the head, the model as it has sized it. */
  footprint?: Footprint;
  /** Sites work together only if they have the same. Absent if it works with none. */
  build?: string;
  /** Undefined if it cannot reach that node. */
  linkTo(node: string): Link | undefined;
}

export type Wishes = Pick<PlacementSpec, "split" | "cpuOffload" | "devices" | "tensorSplit" | "mlock">;

export interface Problem {
  /** The most layers whose experts may stay in the head's RAM. */
  mostCpuExperts: number;
  /** Whether the first layers stay there whole. */
  offloadsLayers: boolean;
  /** Whether it spans nodes. */
  hasWorkers: boolean;
  mlock: boolean;
  /** Whether the first solution found ends the search. */
  anyWillDo: boolean;
}

export interface Solution {
  arrangement: Arrangement;
  nodes: number;
  /** Predicted, for each generated token. */
  seconds: number;
}

/** Whether it has RAM that weights could go to, apart from its devices' memory. */
export const hasOwnRam = ({ ram, seats }: Site): boolean => ram.id === CPU && seats.every(({ id }) => id !== CPU);

/** Fewer nodes come first, then a single device, then the shorter time. */
export function isBetter(one: Solution | undefined, other: Solution | undefined): one is Solution {
  if (!one || !other) return one !== undefined;
  const isSplit = ({ arrangement }: Solution): number => Number(arrangement.shards.length > 1);
  return (one.nodes - other.nodes || isSplit(one) - isSplit(other) || one.seconds - other.seconds) < 0;
}

export const bestOf = (solutions: readonly (Solution | undefined)[]): Solution | undefined =>
  solutions.reduce((best, next) => (isBetter(next, best) ? next : best), undefined);
