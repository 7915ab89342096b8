import { kindOfDevice } from "../../api/gpu-node.ts";
import { spotOf } from "../../api/model-placement.ts";
import { chargeOf, type Role } from "../charges.ts";
import { totalOf, type Footprint } from "../footprint.ts";
import type { Problem, Seat } from "./problem.ts";

/** What a seat is charged besides its units. The `last` figures stand in for the others if it has the last unit. */
export interface Overhead {
  deviceBytes: number;
  hostBytes: number;
  lastDeviceBytes: number;
  lastHostBytes: number;
  /** The part of `hostBytes` that mlock locks. */
  mappedBytes: number;
}

/** Where a seat stands to the head. */
export type Standing = "remote" | "local" | "anchor";

/** A footprint as running sums, with the experts of its first layers in RAM. Many heads share one. */
export class Costs {
  readonly units: number;
  /** For each boundary between units, the bytes before it that a device holds, and those that a token reads there. */
  readonly heldBytes = [0];
  readonly readBytes = [0];
  readonly wholeBytes: number;
  /** What a token reads of the experts in RAM. */
  readonly expertReadBytes: number = 0;
  private readonly overheads: Record<Standing, Map<string, Overhead>> = {
    remote: new Map(),
    local: new Map(),
    anchor: new Map(),
  };
  private readonly isCorrected: boolean;

  constructor(
    readonly footprint: Footprint,
    readonly cpuExperts: number,
    private readonly problem: Pick<Problem, "offloadsLayers" | "hasWorkers">,
  ) {
    this.units = footprint.units.length;
    this.isCorrected = Object.keys(footprint.excessBytes).length > 0;
    let [held, read] = [0, 0];
    for (const { weightsBytes, kvBytes, expertBytes, idleBytes } of footprint.units) {
      const isMoved = this.heldBytes.length <= cpuExperts;
      if (isMoved) this.expertReadBytes += expertBytes - idleBytes;
      this.heldBytes.push((held += weightsBytes + kvBytes - (isMoved ? expertBytes : 0)));
      this.readBytes.push((read += weightsBytes - (isMoved ? expertBytes : idleBytes)));
    }
    this.wholeBytes = held;
  }

  /** Unless a seat has a correction, only its kind matters. */
  overheadOf(seat: Seat, standing: Standing): Overhead {
    const spot = this.isCorrected && spotOf({ node: seat.node, device: seat.id });
    const key = spot && spot in this.footprint.excessBytes ? spot : kindOfDevice(seat.id);
    const known = this.overheads[standing].get(key);
    if (known) return known;
    const role = this.roleOf(seat, standing);
    const first = chargeOf(this.footprint, role, 0, 0);
    const last = chargeOf(this.footprint, role, this.units, this.units);
    const overhead = {
      deviceBytes: totalOf(first.device),
      hostBytes: totalOf(first.host),
      lastDeviceBytes: totalOf(last.device),
      lastHostBytes: totalOf(last.host),
      mappedBytes: first.host.weightsBytes,
    };
    this.overheads[standing].set(key, overhead);
    return overhead;
  }

  /** The weights on a seat that has the first `units`. */
  leadingWeightsBytes(seat: Seat, standing: Standing, units: number): number {
    return chargeOf(this.footprint, this.roleOf(seat, standing), 0, units).device.weightsBytes;
  }

  private roleOf({ node, id }: Seat, standing: Standing): Role {
    const { cpuExperts } = this;
    const { offloadsLayers, hasWorkers } = this.problem;
    const [isOnHead, isAnchor] = [standing !== "remote", standing === "anchor"];
    return {
      node,
      device: id,
      isOnHead,
      isAnchor,
      isOffloading: cpuExperts > 0 || offloadsLayers,
      hasWorkers,
      cpuExperts,
    };
  }
}
