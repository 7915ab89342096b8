import { firstTrue } from "../../api/collections.ts";
import { CPU } from "../../api/gpu-node.ts";
import type { Costs, Standing } from "./costs.ts";
import { hasOwnRam, type Link, type Problem, type Seat, type Site } from "./problem.ts";

/** What a range of units costs on one seat: a fixed part, a part for each unit, and a part for the last. */
export interface Stage {
  seat: Seat;
  roomBytes: number;
  lastBytes: number;
  /** The boundary that its range may not pass. */
  mostUnits: number;
  /** A token's way there and back. Each layer whose experts are on the head adds one more. */
  tripSeconds: number;
  lastSeconds: number;
}

/** Handing a token from one device of a node to the next. */
const HOP_SECONDS = 20e-6;
const NO_LINK: Link = { latencySeconds: 0, bytesPerSecond: Infinity };

/**
 * The costs of every seat under one head. Generating a token reads each weight that it uses once, so a range takes its
 * bytes over the device's speed. All traffic passes through the head, so each remote shard adds a round trip to it.
 */
export class Head {
  readonly costs: Costs;
  /** The time of the experts in RAM. */
  readonly baseSeconds: number;
  private readonly lockableBytes: number;
  /** Null for a seat that cannot be used. */
  private readonly stages = new Map<Seat, Stage | null>();
  private readonly anchors = new Map<Seat, Stage | null>();

  /** `costsWith` gives the costs of this head's footprint with the experts of that many layers in RAM. */
  constructor(
    readonly problem: Problem,
    readonly site: Site,
    costsWith: (cpuExperts: number) => Costs,
  ) {
    this.lockableBytes = problem.mlock ? site.ram.lockableBytes : Infinity;
    this.costs = costsWith(this.affordableExperts(costsWith));
    this.baseSeconds = this.costs.expertReadBytes / site.ram.bytesPerSecond;
  }

  /** The time of the units before `boundary` on a stage, so that a range's is the difference of two. */
  secondsBefore({ seat, tripSeconds }: Stage, boundary: number): number {
    const { readBytes, cpuExperts } = this.costs;
    return (readBytes[boundary] ?? 0) / seat.bytesPerSecond + Math.min(boundary, cpuExperts) * tripSeconds;
  }

  /** Undefined if the seat cannot be used under this head. */
  stageOf(site: Site, seat: Seat, isAnchor: boolean): Stage | undefined {
    const known = isAnchor ? this.anchors : this.stages;
    let stage = known.get(seat);
    if (stage === undefined) {
      stage = this.compile(site, seat, site !== this.site ? "remote" : isAnchor ? "anchor" : "local") ?? null;
      known.set(seat, stage);
    }
    return stage ?? undefined;
  }

  /** The head's RAM as the place of the first layers. */
  ramStage(anchor: Seat): Stage | undefined {
    if (!hasOwnRam(this.site)) return undefined;
    const { hostBytes, mappedBytes } = this.costs.overheadOf(anchor, "anchor");
    const { name, ram } = this.site;
    const seat = { node: name, id: CPU, roomBytes: ram.roomBytes, bytesPerSecond: ram.bytesPerSecond };
    return {
      seat,
      roomBytes: ram.roomBytes - hostBytes - this.costs.overheadOf(seat, "local").deviceBytes,
      lastBytes: Infinity,
      mostUnits: this.lockableUnits(seat, "local", this.lockableBytes - mappedBytes),
      tripSeconds: HOP_SECONDS,
      lastSeconds: 0,
    };
  }

  private affordableExperts(costsWith: (cpuExperts: number) => Costs): number {
    const [seat] = this.site.seats;
    if (!seat || !hasOwnRam(this.site) || this.problem.mostCpuExperts === 0) return 0;
    const costs = costsWith(this.problem.mostCpuExperts);
    const { units } = costs.footprint;
    const { hostBytes, mappedBytes } = costs.overheadOf(seat, "anchor");
    let overBytes = Math.max(hostBytes - this.site.ram.roomBytes, mappedBytes - this.lockableBytes);
    let count = costs.cpuExperts;
    while (count > 0 && (overBytes > 0 || !units[count - 1]?.expertBytes))
      overBytes -= units[--count]?.expertBytes ?? 0;
    return count;
  }

  /** How many of the first units the head's CPU may have. Their cache is not locked. */
  private lockableUnits(seat: Seat, standing: Standing, lockableBytes: number): number {
    const { units } = this.costs;
    if (lockableBytes === Infinity) return units;
    const isTooMany = (count: number): boolean => this.costs.leadingWeightsBytes(seat, standing, count) > lockableBytes;
    return (firstTrue(1, units, isTooMany) ?? units + 1) - 1;
  }

  private compile(site: Site, seat: Seat, standing: Standing): Stage | undefined {
    const { costs, lockableBytes } = this;
    const link = standing === "remote" ? this.site.linkTo(site.name) : NO_LINK;
    const { deviceBytes, lastDeviceBytes, hostBytes, lastHostBytes, mappedBytes } = costs.overheadOf(seat, standing);
    if (!link || mappedBytes > lockableBytes) return undefined;

    // The node's RAM serves its other seats too. A worker's is asked to have room for all of them, used or not.
    const others = site.seats.length - 1;
    let othersBytes = 0;
    if (standing === "local") othersBytes = costs.overheadOf(seat, "anchor").hostBytes;
    if (standing === "remote" && others > 0) othersBytes = (others - 1) * hostBytes + lastHostBytes;
    const sharesRam = seat.id === site.ram.id;
    const ramBytes = hostBytes + othersBytes;
    const lastRamBytes = standing === "remote" && others > 0 ? 0 : lastHostBytes - hostBytes;
    if (!sharesRam && ramBytes > site.ram.roomBytes) return undefined;

    const mayBeLast = sharesRam || ramBytes + lastRamBytes <= site.ram.roomBytes;
    const isHeadCpu = seat.id === CPU && standing !== "remote";
    return {
      seat,
      roomBytes: seat.roomBytes - deviceBytes - (sharesRam ? ramBytes : 0),
      lastBytes: mayBeLast ? lastDeviceBytes - deviceBytes + (sharesRam ? lastRamBytes : 0) : Infinity,
      mostUnits: isHeadCpu ? this.lockableUnits(seat, standing, lockableBytes) : costs.units,
      tripSeconds: HOP_SECONDS + link.latencySeconds + (2 * costs.footprint.activationBytes) / link.bytesPerSecond,
      lastSeconds: costs.footprint.logitRowBytes / link.bytesPerSecond,
    };
  }
}
