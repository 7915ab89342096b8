import type { Home } from "../api/model-placement.ts";
import type { PlanDevice, PlanNode } from "./fleet.ts";

export interface Spot {
  node: PlanNode;
  device: PlanDevice;
}

interface Account extends Spot {
  pinnedBytes: number;
  /** The part of `pinnedBytes` whose files are not there yet. */
  awaitedBytes: number;
  assignedBytes: number;
  largestOnDemandBytes: number;
}

/** What a plan has put on each device so far. */
export class Tally {
  private readonly accounts = new Map<string, Account>();

  constructor(nodes: readonly PlanNode[]) {
    for (const node of nodes) {
      for (const device of node.devices) {
        const account = { node, device, pinnedBytes: 0, awaitedBytes: 0, assignedBytes: 0, largestOnDemandBytes: 0 };
        this.accounts.set(`${node.name}/${device.id}`, account);
      }
    }
  }

  /** The device of the home's first shard, if it still exists. */
  spotOf(home: Home): Spot | undefined {
    return this.shares(home)[0]?.account;
  }

  pinnedBytesOn({ node, device }: Spot): number {
    return this.accounts.get(`${node.name}/${device.id}`)?.pinnedBytes ?? 0;
  }

  add(home: Home, pinned: boolean, hasFiles: boolean): void {
    for (const { account, bytes } of this.shares(home)) {
      account.assignedBytes += bytes;
      if (pinned) account.pinnedBytes += bytes;
      if (pinned && !hasFiles) account.awaitedBytes += bytes;
    }
  }

  /** Notes a home that has not been planned yet, so that pinned models can leave it room. */
  expectOnDemand(home: Home): void {
    for (const { account, bytes } of this.shares(home)) {
      account.largestOnDemandBytes = Math.max(account.largestOnDemandBytes, bytes);
    }
  }

  hasRoom(home: Home): boolean {
    return this.shares(home).every(({ account, bytes }) => bytes <= unpinnedBytes(account));
  }

  /** A pinned model that cannot load yet takes no home from an on-demand model that works. */
  hasRoomForNow(home: Home): boolean {
    return this.shares(home).every(({ account, bytes }) => bytes <= unpinnedBytes(account) + account.awaitedBytes);
  }

  wouldCrowdOut(home: Home): boolean {
    return this.shares(home).some(
      ({ account, bytes }) => bytes + account.largestOnDemandBytes > unpinnedBytes(account),
    );
  }

  /** How many times over its fullest device would be subscribed. */
  loadWith(home: Home): number {
    return Math.max(
      ...this.shares(home).map(
        ({ account, bytes }) => (account.assignedBytes + bytes) / account.device.allocatableBytes,
      ),
    );
  }

  private shares({ shards }: Home): { account: Account; bytes: number }[] {
    return shards.flatMap(({ node, device, bytes }) => {
      const account = this.accounts.get(`${node}/${device}`);
      return account ? [{ account, bytes }] : [];
    });
  }
}

const unpinnedBytes = ({ device, pinnedBytes }: Account): number => device.allocatableBytes - pinnedBytes;
