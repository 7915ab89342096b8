import { randomUUID } from "node:crypto";
import type { ServerDuplexStream } from "@grpc/grpc-js";
import { BerthError, toBerthError } from "../../api/errors.ts";
import { sum } from "../../api/units.ts";
import { claimOf } from "../../planner/charges.ts";
import { bytesOn, plus, type Claim } from "../../planner/claims.ts";
import type { HoldRequest, HoldUpdate, Share } from "../../rpc/generated/berth.ts";
import { Changes, deferred, pause } from "../../runtime/time.ts";
import type { Arbiter, Lease, Visit } from "../arbiter/arbiter.ts";
import type { Policy } from "../arbiter/snapshot.ts";
import type { Definition, Progress, Run } from "../arbiter/workload.ts";
import { ShardRun, type ShardParts } from "./shard-run.ts";
import type { TensorCache } from "./tensor-cache.ts";

export type HoldCall = ServerDuplexStream<HoldRequest, HoldUpdate>;

export interface LendingParts extends Pick<ShardParts, "engine" | "monitor" | "log"> {
  arbiter: Pick<Arbiter<Run>, "visit" | "obstacleTo" | "available" | "whyWaiting" | "reconsider">;
  policy: Policy;
  tensorCache: TensorCache;
}

export const NO_NEWS: HoldUpdate = {
  progress: "",
  ticket: "",
  revoked: false,
  failure: undefined,
  observedBytes: {},
  roomBytes: {},
};

const PROGRESS_MS = 500;

const ignore = (): undefined => undefined;

/**
 * A worker's side of one hold. The shards queue and are evicted like a model of the node's own, which is busy whenever
 * the head says that it is.
 */
export class Lending {
  readonly ticket = randomUUID();
  /** The worker's, once it listens. */
  port?: number;
  /** Not the ticket, which must stay out of logs. */
  private readonly id = randomUUID();
  private readonly over = new AbortController();
  private readonly released = deferred();
  private update = NO_NEWS;
  private visit?: Visit<ShardRun>;
  private lease?: Promise<Lease<ShardRun>>;
  private readonly requests = new Changes();
  private hasLoaded = false;

  constructor(
    private readonly parts: LendingParts,
    private readonly call: HoldCall,
    public share: Share,
    private request: HoldRequest,
  ) {}

  /** Tells the head whether the shards would fit. Nothing is evicted yet. */
  async confirm(): Promise<void> {
    const { arbiter, engine, monitor } = this.parts;
    const { build, shards } = this.request;
    if (build !== engine.version || !engine.workerProgram)
      throw new BerthError("model_moved", `It has llama.cpp ${engine.version}, and the head ${build}.`);
    const devices = shards.map(({ device }) => device);
    if (
      devices.join() !== this.share.devices.join() ||
      shards.some(({ bytes, hostBytes = 0 }) => bytes <= 0 || hostBytes < 0)
    )
      throw new BerthError("model_moved", "It has been given other shards than those that were asked for.");
    await Promise.all(devices.map((device) => monitor.measure(device)));
    const obstacle = arbiter.obstacleTo(this.define().terms);
    if (obstacle) throw obstacle;
    this.tell({});
  }

  receive({ acquire, loaded, busy }: HoldRequest): void {
    this.request = { ...this.request, acquire, loaded, busy };
    if (acquire && !this.visit && !this.over.signal.aborted) this.acquire().catch((error: unknown) => this.end(error));
    this.requests.notify();
    if (this.hasLoaded) this.followHead();
  }

  /** The operator has changed the share, or taken it away. The head's answers may then finish, as for any edit. */
  reassign(share: Share | undefined): void {
    if (share) this.share = share;
    else if (this.visit) void this.visit.leave();
    else this.end(new BerthError("model_moved", "It has been given other shards."));
    this.redefine();
  }

  end(error?: unknown): void {
    if (this.over.signal.aborted) return;
    if (error !== undefined) {
      const { code, message } = toBerthError(error, "engine_failed");
      this.tell({ failure: { reason: code, message } });
    }
    this.over.abort();
    this.released.resolve();
    this.dropLease();
    void Promise.resolve(this.visit?.leave()).then(() => this.call.end());
  }

  private async acquire(): Promise<void> {
    const { arbiter } = this.parts;
    const visit = (this.visit = arbiter.visit(this.define()));
    const tellProgress = (): void => this.tell({ progress: arbiter.whyWaiting(this.id) ?? "", roomBytes: this.room() });
    const ticker = setInterval(tellProgress, PROGRESS_MS);
    const { run } = await this.takeLease(visit).finally(() => clearInterval(ticker));
    this.hasLoaded = true;
    void run.ended.then((account) => this.end(account));
    this.followHead();
  }

  /** The head has a deadline for its load, so this side keeps renewing its own. */
  private async serve(port: number, onProgress: Progress): Promise<void> {
    this.port = port;
    this.tell({ progress: "", ticket: this.ticket, roomBytes: this.room() });
    while (!(await this.requests.until(() => this.request.loaded, PROGRESS_MS, this.over.signal))) {
      this.over.signal.throwIfAborted();
      onProgress("It is being sent its weights.");
    }
  }

  /** What is free for the shards, on the devices that can tell. */
  private room(): Claim {
    const { arbiter, monitor } = this.parts;
    const room = plus(arbiter.available(), [this.visit?.workload.held ?? {}]);
    const measured = this.share.devices.filter((device) => monitor.measured(device));
    return Object.fromEntries(measured.map((id) => [id, Math.floor(bytesOn(room, id))]));
  }

  private async takeLease(visit: Visit<ShardRun>): Promise<Lease<ShardRun>> {
    const lease = await (this.lease = visit.acquire(this.over.signal));
    lease.cut.addEventListener("abort", () => this.end(lease.cut.reason));
    return lease;
  }

  private dropLease(): void {
    this.lease?.then((lease) => lease.release(), ignore);
    this.lease = undefined;
  }

  /** Once loaded, a lease only shows that the head is busy, so one that is refused is no loss. */
  private followHead(): void {
    if (!this.request.busy) this.dropLease();
    else if (!this.lease && this.visit && !this.visit.workload.removed && !this.update.revoked)
      this.takeLease(this.visit).catch(ignore);
  }

  private async revoke(): Promise<void> {
    if (!this.update.revoked) {
      this.tell({ revoked: true });
      // A lease that is still queued would load the shards again for nobody.
      if (this.hasLoaded) this.visit?.workload.refuse(new BerthError("model_moved", "The shards are wanted back."));
    }
    await Promise.race([this.released.promise, pause(this.parts.policy.drainTimeoutMs, this.over.signal)]);
  }

  private claim(): Claim {
    const claim = claimOf(this.request.shards, this.parts.monitor.ram.id);
    return { ...claim, ...this.update.observedBytes };
  }

  private redefine(): void {
    if (this.over.signal.aborted || this.visit?.workload.removed) return;
    this.visit?.workload.redefine(this.define());
    this.parts.arbiter.reconsider();
  }

  private define(): Definition<ShardRun> {
    const { engine, monitor, log, tensorCache } = this.parts;
    const { uid, name, devices, pinned, priority } = this.share;
    const { cacheKey, shards, estimateBytes } = this.request;
    const observed = (device: string, bytes: number): void => {
      this.tell({ observedBytes: { ...this.update.observedBytes, [device]: bytes } });
      this.redefine();
    };
    return {
      id: this.id,
      revision: "",
      terms: {
        name,
        claim: this.claim(),
        devices,
        pinned,
        priority,
        idleTimeoutMs: Infinity,
        slots: 1,
        contextTokens: Infinity,
      },
      createRun: () =>
        new ShardRun({
          engine,
          monitor,
          log,
          devices,
          charges: { estimate: estimateBytes, claim: () => this.claim(), observed },
          // By model, since the cache's hash is weak enough for one model to be made to collide with another.
          openCache: () =>
            tensorCache.open(
              `${uid} ${cacheKey}`,
              sum(shards, ({ bytes }) => bytes),
            ),
          serve: (port, onProgress) => this.serve(port, onProgress),
          revoke: () => this.revoke(),
        }),
    };
  }

  private tell(change: Partial<HoldUpdate>): void {
    if (!this.over.signal.aborted) this.call.write((this.update = { ...this.update, ...change }));
  }
}
