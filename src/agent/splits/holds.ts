import { BerthError } from "../../api/errors.ts";
import { homeKey, type Home } from "../../api/model-placement.ts";
import { formatBytes, sum } from "../../api/units.ts";
import { workerNodes } from "../../llama/arguments.ts";
import { layerRanges } from "../../planner/charges.ts";
import type { Claim } from "../../planner/claims.ts";
import type { HoldRequest, Peer } from "../../rpc/generated/berth.ts";
import type { Keyring } from "../../rpc/keyring.ts";
import { deferred } from "../../runtime/time.ts";
import type { Progress } from "../arbiter/workload.ts";
import { Hold } from "./hold.ts";

export interface Split {
  uid: string;
  name: string;
  home: Home;
  build: string;
  /** Identifies the files' content. */
  stamp: string;
  keyring: Keyring;
  estimateOn(node: string): Claim;
  peerOf(node: string): Peer | undefined;
  onObserved(node: string, device: string, bytes: number): void;
  onUnreachable(node: string): void;
}

/**
 * A head's holds on its workers. Every split takes its nodes in the order of their names, the head's own among them, so
 * two splits can never each hold what the other waits for.
 */
export class Holds {
  private readonly breaking = deferred<BerthError>();
  private readonly revoking = deferred();
  readonly broken = this.breaking.promise;
  readonly revoked = this.revoking.promise;
  private readonly holds = new Map<string, Hold>();
  private awaited?: { hold: Hold; onProgress: Progress };
  private toldBytes = 0;

  constructor(private readonly split: Split) {}

  async confirm(): Promise<void> {
    for (const node of workerNodes(this.split.home).sort()) this.holds.set(node, this.open(node));
    await Promise.all([...this.holds.values()].map((hold) => hold.confirm()));
  }

  /** Takes the nodes that come before the head, or those that come after it. */
  async acquire(which: "earlier" | "later", onProgress: Progress): Promise<void> {
    for (const [node, hold] of this.holds) {
      if (node < this.split.home.head !== (which === "earlier")) continue;
      this.awaited = { hold, onProgress };
      onProgress(`${hold.label} is being made ready.`);
      await hold.acquire();
    }
    this.awaited = undefined;
  }

  addressOf(node: string): string | undefined {
    return this.holds.get(node)?.entrance.address;
  }

  /** What was last free for a shard. Undefined on a quota. */
  roomOn(node: string, device: string): number | undefined {
    return this.holds.get(node)?.update?.roomBytes[device];
  }

  tell(change: Partial<Pick<HoldRequest, "busy" | "loaded">>): void {
    for (const hold of this.holds.values()) hold.tell(change);
  }

  /** Says nothing if no byte has moved, so that a load that hangs runs into its deadline. */
  tellTransfers(onProgress: Progress): void {
    const holds = [...this.holds.values()];
    const sentBytes = sum(holds, ({ entrance }) => entrance.sentBytes);
    if (sentBytes === this.toldBytes) return;
    this.toldBytes = sentBytes;
    onProgress(
      holds.map(({ label, entrance }) => `${label} has been sent ${formatBytes(entrance.sentBytes)}.`).join(" "),
    );
  }

  async release(): Promise<void> {
    await Promise.all([...this.holds.values()].map((hold) => hold.release()));
  }

  private open(node: string): Hold {
    const { split } = this;
    const { uid, name, home, build, stamp } = split;
    const ranges = layerRanges(home).filter((range) => range.node === node);
    const layers = ranges.map(({ firstLayer, lastLayer }) => `${firstLayer}–${lastLayer}`).join(", ");
    const label = `The shard of ${name} on ${node} (layers ${layers})`;
    const peer = split.peerOf(node);
    if (!peer) throw new BerthError("node_unreachable", `${label} has no address: its agent has not announced itself.`);

    const shards = home.shards.filter((shard) => shard.node === node);
    const request = { uid, home: homeKey(home), shards, build, cacheKey: `${stamp} ${layers} ${home.cpuExperts ?? 0}` };
    const hold: Hold = new Hold(
      peer,
      split.keyring,
      label,
      { ...request, estimateBytes: split.estimateOn(node), acquire: false, loaded: false, busy: true },
      {
        onUpdate: ({ progress, revoked, observedBytes }) => {
          if (this.awaited?.hold === hold && progress) this.awaited.onProgress(`${label} is waiting. ${progress}`);
          if (revoked) this.revoking.resolve();
          for (const [device, bytes] of Object.entries(observedBytes)) split.onObserved(node, device, bytes);
        },
        onFailure: this.breaking.resolve,
        onUnreachable: () => split.onUnreachable(node),
      },
    );
    return hold;
  }
}
