import { CPU } from "../api/gpu-node.ts";
import { homeKey, type Home } from "../api/model-placement.ts";
import { sum } from "../api/units.ts";
import { deviceShards } from "./charges.ts";
import type { PlanNode } from "./fleet.ts";

export interface Account {
  allocatableBytes: number;
  pinnedBytes: number;
  /** The part of `pinnedBytes` whose files are not there yet. */
  awaitedBytes: number;
  assignedBytes: number;
  largestOnDemandBytes: number;
  /** The on-demand homes that have had requests of late. */
  uses: Map<string, { bytes: number; restSeconds: number }>;
}

const openAccount = (allocatableBytes: number): Account => ({
  allocatableBytes,
  pinnedBytes: 0,
  awaitedBytes: 0,
  assignedBytes: 0,
  largestOnDemandBytes: 0,
  uses: new Map(),
});

export const unpinnedBytes = ({ allocatableBytes, pinnedBytes }: Account): number => allocatableBytes - pinnedBytes;

export const unassignedBytes = ({ allocatableBytes, assignedBytes }: Account): number =>
  allocatableBytes - assignedBytes;

const useKey = (model: string, home: Home): string => `${model} ${homeKey(home)}`;

/** What the homes take that rest for less than this. */
export const busyBytes = ({ uses }: Account, restSeconds = Infinity, except?: string): number =>
  sum([...uses], ([key, use]) => (use.restSeconds < restSeconds && key !== except ? use.bytes : 0));

/** What a plan has put on each device, and in each node's RAM, so far. */
export class Tally {
  private readonly books = new Map<string, { node: PlanNode; accounts: Map<string, Account> }>();

  constructor(nodes: readonly PlanNode[]) {
    for (const node of nodes) {
      const pools = [node.ram ?? { id: CPU, allocatableBytes: Infinity }, ...node.devices];
      const accounts = new Map(pools.map(({ id, allocatableBytes }) => [id, openAccount(allocatableBytes)]));
      this.books.set(node.name, { node, accounts });
    }
  }

  /** The same accounts, and empty ones for the devices that these nodes have besides. */
  over(nodes: readonly PlanNode[]): Tally {
    const tally = new Tally(nodes);
    for (const [name, { accounts }] of tally.books) {
      for (const [id, account] of this.books.get(name)?.accounts ?? []) accounts.set(id, account);
    }
    return tally;
  }

  node(name: string): PlanNode | undefined {
    return this.books.get(name)?.node;
  }

  /** One that does not exist has no room. */
  account(node: string, device: string): Account {
    return this.books.get(node)?.accounts.get(device) ?? openAccount(0);
  }

  /** Whether all of its devices still exist. The RAM of a node with GPUs has an account, and is no device. */
  knows(home: Home): boolean {
    return deviceShards(home).every(({ node, device }) => this.node(node)?.devices.some(({ id }) => id === device));
  }

  add(home: Home, pinned: boolean, hasFiles: boolean): void {
    this.book(home, pinned, hasFiles, 1);
  }

  /** Undoes `add`. */
  remove(home: Home, pinned: boolean, hasFiles: boolean): void {
    this.book(home, pinned, hasFiles, -1);
  }

  /** Notes a home that has not been planned yet, so that pinned models can leave it room. */
  expectOnDemand(home: Home): void {
    for (const [account, bytes] of this.shares(home))
      account.largestOnDemandBytes = Math.max(account.largestOnDemandBytes, bytes);
  }

  noteUse(model: string, home: Home, restSeconds: number): void {
    for (const [{ uses }, bytes] of this.shares(home)) uses.set(useKey(model, home), { bytes, restSeconds });
  }

  /** Whether it might have to swap with other homes that rest for less than this. */
  wouldThrash(home: Home, restSeconds = Infinity, model?: string): boolean {
    if (home.shards.some(({ node }) => this.node(node)?.hidesTraffic)) return true;
    const own = model && useKey(model, home);
    return this.shares(home).some(
      ([account, bytes]) => bytes + busyBytes(account, restSeconds, own) > unpinnedBytes(account),
    );
  }

  hasRoom(home: Home): boolean {
    return this.shares(home).every(([account, bytes]) => bytes <= unpinnedBytes(account));
  }

  /** A pinned model that cannot load yet takes no home from an on-demand model that works. */
  hasRoomForNow(home: Home): boolean {
    return this.shares(home).every(([account, bytes]) => bytes <= unpinnedBytes(account) + account.awaitedBytes);
  }

  wouldCrowdOut(home: Home): boolean {
    return this.shares(home).some(([account, bytes]) => bytes + account.largestOnDemandBytes > unpinnedBytes(account));
  }

  /** How many times over its fullest device would be subscribed. */
  loadWith(home: Home): number {
    return Math.max(
      ...this.shares(home).map(
        ([{ assignedBytes, allocatableBytes }, bytes]) => (assignedBytes + bytes) / allocatableBytes,
      ),
    );
  }

  private book(home: Home, pinned: boolean, hasFiles: boolean, sign: 1 | -1): void {
    for (const [account, bytes] of this.shares(home)) {
      account.assignedBytes += sign * bytes;
      if (pinned) account.pinnedBytes += sign * bytes;
      if (pinned && !hasFiles) account.awaitedBytes += sign * bytes;
    }
  }

  private shares({ shards }: Home): [Account, number][] {
    const shares: [Account, number][] = [];
    const add = (account: Account, bytes: number): void => {
      const share = shares.find((known) => known[0] === account);
      if (share) share[1] += bytes;
      else shares.push([account, bytes]);
    };
    for (const { node, device, bytes, hostBytes } of shards) {
      add(this.account(node, device), bytes);
      if (hostBytes) add(this.account(node, this.node(node)?.ram?.id ?? CPU), hostBytes);
    }
    return shares;
  }
}
