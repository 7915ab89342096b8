import { orderBy } from "../api/collections.ts";
import { homeKey, spotOf, type Home, type Move } from "../api/model-placement.ts";
import { wholeHome } from "./charges.ts";
import { canLock } from "./choice.ts";
import { accepts, type PlanDevice, type PlanModel, type PlanNode } from "./fleet.ts";
import type { Footprint } from "./footprint.ts";
import { memo } from "./memo.ts";
import { freeDevices, speedsOf } from "./sites.ts";
import { isNamedBy } from "./solver/overrides.ts";
import { busyBytes, Tally, unassignedBytes, unpinnedBytes } from "./tally.ts";

/** A model with the homes that the plan has given it. */
export interface PoolModel extends PlanModel {
  /** namespace/name. */
  name: string;
  /** Its present move, or else its last. */
  move?: Move;
  /** What has become of the new home of its present move. */
  arrival?: { isLoaded: boolean; problem?: string };
  /** When each node was asked for its files, in the present search for a destination. */
  askedAt?: ReadonlyMap<string, number>;
  /** The keys of its homes that a task has unloaded, and that nothing has loaded since. */
  unloaded?: ReadonlySet<string>;
}

export interface Seat {
  node: PlanNode;
  device: PlanDevice;
  spot: string;
}

/** One home on its way out of its device. */
export interface Mover {
  model: PoolModel;
  from: Seat;
}

/** A device with less than this share of the present one's speed would cost more than the swaps do. */
const LEAST_SPEED_SHARE = 0.5;

/** The fleet's devices, with what is in use on each. */
export class Pool {
  private readonly tally: Tally;
  private readonly seats = new Map<string, Seat>();
  private readonly speedOf: (device: PlanDevice) => number;

  constructor(nodes: readonly PlanNode[], models: readonly PoolModel[]) {
    [this.tally, this.speedOf] = [new Tally(nodes), speedsOf(nodes)];
    for (const node of nodes) {
      for (const device of node.devices) {
        const spot = spotOf({ node: node.name, device: device.id });
        this.seats.set(spot, { node, device, spot });
      }
    }
    for (const { key, spec, homes, restSeconds } of models) {
      for (const home of spec.residency === "Suspended" ? [] : homes) {
        this.tally.add(home, spec.residency === "Pinned", true);
        const rest = spec.residency === "Pinned" ? undefined : restSeconds?.get(homeKey(home));
        if (rest !== undefined) this.noteUse(key, home, rest);
      }
    }
  }

  seat(spot: string): Seat | undefined {
    return this.seats.get(spot);
  }

  noteUse(key: string, home: Home, restSeconds: number): void {
    this.tally.noteUse(key, home, restSeconds);
  }

  /** The devices that are open to new homes, with their room at the first call. The least used come first. */
  readonly vacancies = memo((restSeconds: number): { seat: Seat; roomBytes: number }[] =>
    [...this.seats.values()]
      .filter(({ node, device }) => node.link === "Connected" && !node.cordoned && device.problem === undefined)
      .map((seat) => {
        const account = this.tally.account(seat.node.name, seat.device.id);
        return {
          seat,
          roomBytes: unpinnedBytes(account) - busyBytes(account, restSeconds),
          usedBytes: busyBytes(account),
          unassignedBytes: unassignedBytes(account),
        };
      })
      .sort(
        orderBy(
          ({ seat }) => seat.device.kind === "Cpu",
          ({ usedBytes }) => usedBytes,
          (vacancy) => -vacancy.unassignedBytes,
          ({ seat }) => seat.spot,
        ),
      ),
  );

  /** The mover's home on that device, or why it should not go there. Homes that rest this long may be evicted. */
  homeAt({ model, from }: Mover, seat: Seat, footprint: Footprint, restSeconds: number): Home | Objection {
    const { node, device } = seat;
    const shard = { node: node.name, device: device.id };
    if (model.spec.devices?.every((entry) => !isNamedBy(entry, shard))) return "is not among its devices";
    if (!accepts(node, model.spec)) return "is cordoned, or outside its nodeSelector";
    if (device.kind === "Cpu" && from.device.kind === "Gpu") return "is much slower";
    if (this.speedOf(device) < LEAST_SPEED_SHARE * this.speedOf(from.device)) return "is much slower";
    if (!freeDevices(node, model.homes).includes(device)) return "has failed, or has another of its homes";
    const home = wholeHome(footprint, node.name, device.id);
    if (!this.tally.hasRoom(home) || (model.spec.mlock && !canLock(footprint, home, node))) return "has no room for it";
    return this.tally.wouldThrash(home, restSeconds, model.key) ? "is busy" : home;
  }
}

/** Completes a sentence that begins with the device's name. */
type Objection = string;

export function footprintOn({ findings }: PlanModel, node: string): Footprint | undefined {
  const finding = findings.get(node);
  return finding && "sizing" in finding ? finding.sizing.footprint : undefined;
}
