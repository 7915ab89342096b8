import { CPU } from "../../api/gpu-node.ts";
import { sum } from "../../api/units.ts";
import { chargeOf, type Role } from "../charges.ts";
import { totalOf, type Charge } from "../footprint.ts";
import type { Problem, Seat, Site } from "./problem.ts";

/** What a range of units costs on one seat: a fixed part, a part for each unit, and a part for the last. */
export interface Stage {
  seat: Seat;
  roomBytes: number;
  lastBytes: number;
  fixedSeconds: number;
  lastSeconds: number;
  /** What each layer whose experts are on the head adds. */
  crossingSeconds: number;
}

/** Handing a token from one device of a node to the next. */
const HOP_SECONDS = 20e-6;
/** RAM beside a GPU is not measured: whatever its speed, as little as possible goes there. */
const RAM_SLOWDOWN = 8;

/**
 * The costs of every seat under one head. Generating a token reads each weight that it uses once, so a range takes its
 * bytes over the device's speed. All traffic passes through the head, so each remote shard adds a round trip to it.
 */
export class Head {
  readonly cpuExperts: number;
  /** For each boundary between units, the bytes before it that a device holds, and those that it reads. */
  readonly heldBytes = [0];
  readonly readBytes = [0];
  /** The time of the experts in RAM. */
  readonly baseSeconds: number;
  private readonly ramSpeed: number;
  private readonly stages = new Map<Seat, Stage | undefined>();
  private readonly anchors = new Map<Seat, Stage | undefined>();

  constructor(
    private readonly problem: Problem,
    readonly site: Site,
  ) {
    const { units } = problem.footprint;
    this.cpuExperts = this.affordableExperts();
    let [held, read] = [0, 0];
    for (const [index, { weightsBytes, kvBytes, expertBytes, idleBytes }] of units.entries()) {
      const isMoved = index < this.cpuExperts;
      this.heldBytes.push((held += weightsBytes + kvBytes - (isMoved ? expertBytes : 0)));
      this.readBytes.push((read += weightsBytes - (isMoved ? expertBytes : idleBytes)));
    }
    this.ramSpeed = Math.min(...site.seats.map(({ bytesPerSecond }) => bytesPerSecond)) / RAM_SLOWDOWN;
    this.baseSeconds =
      sum(units.slice(0, this.cpuExperts), (unit) => unit.expertBytes - unit.idleBytes) / this.ramSpeed;
  }

  get units(): number {
    return this.problem.footprint.units.length;
  }

  /** The time of the units before `boundary` on a stage, so that a range's is the difference of two. */
  secondsBefore({ seat, crossingSeconds }: Stage, boundary: number): number {
    return (
      (this.readBytes[boundary] ?? 0) / seat.bytesPerSecond + Math.min(boundary, this.cpuExperts) * crossingSeconds
    );
  }

  secondsOf(stage: Stage, from: number, to: number): number {
    const last = to === this.units ? stage.lastSeconds : 0;
    return stage.fixedSeconds + last + this.secondsBefore(stage, to) - this.secondsBefore(stage, from);
  }

  /** Undefined if the seat cannot be used under this head. */
  stageOf(site: Site, seat: Seat, isAnchor: boolean): Stage | undefined {
    const known = isAnchor ? this.anchors : this.stages;
    if (!known.has(seat)) known.set(seat, this.compile(site, seat, isAnchor));
    return known.get(seat);
  }

  /** The head's RAM as the place of the first layers. */
  ramStage(anchor: Seat): Stage | undefined {
    const { name, ram } = this.site;
    const host = this.charge(anchor, true, this.cpuExperts).host;
    const seat = { node: name, id: CPU, roomBytes: ram.roomBytes - totalOf(host), bytesPerSecond: this.ramSpeed };
    const stage = this.hasOwnRam ? this.compile(this.site, seat, false) : undefined;
    return stage && { ...stage, roomBytes: Math.min(stage.roomBytes, this.lockableBytes - host.weightsBytes) };
  }

  private get hasOwnRam(): boolean {
    return this.site.seats.every(({ id }) => id !== this.site.ram.id);
  }

  private get lockableBytes(): number {
    return this.problem.mlock ? this.site.ram.lockableBytes : Infinity;
  }

  private affordableExperts(): number {
    const [seat] = this.site.seats;
    let count = this.hasOwnRam ? this.problem.mostCpuExperts : 0;
    if (!seat || count === 0) return 0;
    const { host } = this.charge(seat, true, count);
    let overBytes = Math.max(totalOf(host) - this.site.ram.roomBytes, host.weightsBytes - this.lockableBytes);
    while (count > 0 && overBytes > 0) overBytes -= this.problem.footprint.units[--count]?.expertBytes ?? 0;
    return count;
  }

  private charge({ node, id }: Seat, isAnchor: boolean, cpuExperts: number, at = 0): Charge {
    const isOffloading = cpuExperts > 0 || this.problem.offloadsLayers;
    const role: Role = { node, device: id, isOnHead: node === this.site.name, isAnchor, isOffloading, cpuExperts };
    return chargeOf(this.problem.footprint, role, at, at);
  }

  private compile(site: Site, seat: Seat, isAnchor: boolean): Stage | undefined {
    const { activationBytes, logitRowBytes } = this.problem.footprint;
    const isRemote = site !== this.site;
    const link = isRemote ? this.site.linkTo(site.name) : { latencySeconds: 0, bytesPerSecond: Infinity };
    const [first, last] = [
      this.charge(seat, isAnchor, this.cpuExperts),
      this.charge(seat, isAnchor, this.cpuExperts, this.units),
    ];
    const { device, host } = first;
    const sharesRam = seat.id === site.ram.id;
    const onSeat = (charge: Charge): number => totalOf(charge.device) + (sharesRam ? totalOf(charge.host) : 0);
    const ramBytes = totalOf(last.host) + (isRemote ? site.seats.length - 1 : 0) * totalOf(host);
    if (!link || (!sharesRam && ramBytes > site.ram.roomBytes) || host.weightsBytes > this.lockableBytes)
      return undefined;

    const roomBytes = seat.roomBytes - onSeat(first);
    const tripSeconds = HOP_SECONDS + link.latencySeconds + (2 * activationBytes) / link.bytesPerSecond;
    return {
      seat,
      roomBytes:
        seat.id === CPU && isAnchor ? Math.min(roomBytes, this.lockableBytes - device.weightsBytes) : roomBytes,
      lastBytes: onSeat(last) - onSeat(first),
      fixedSeconds: tripSeconds,
      lastSeconds: logitRowBytes / link.bytesPerSecond,
      crossingSeconds: tripSeconds,
    };
  }
}
