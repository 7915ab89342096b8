import { randomUUID } from "node:crypto";
import type { ServerDuplexStream } from "@grpc/grpc-js";
import { BerthError, toBerthError } from "../../api/errors.ts";
import { sum } from "../../api/units.ts";
import { claimOf } from "../../planner/charges.ts";
import { bytesOn, type Claim } from "../../planner/claims.ts";
import type { HoldRequest, HoldUpdate, Share } from "../../rpc/generated/berth.ts";
import { deferred, pause } from "../../runtime/time.ts";
import type { Arbiter, Lease, Visit } from "../arbiter/arbiter.ts";
import type { Policy } from "../arbiter/snapshot.ts";
import type { Definition, Run } from "../arbiter/workload.ts";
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

/**
 * A worker's side of one hold. The shards queue and are evicted like a model of the node's own, which is busy whenever
 * the head says that it is.
 */
export class Lending {
  readonly ticket = randomUUID();
  /** Not the ticket, which must stay out of logs. */
  private readonly id = randomUUID();
  private readonly over = new AbortController();
  private readonly released = deferred();
  private update = NO_NEWS;
  private visit?: Visit<ShardRun>;
  private lease?: Promise<Lease<ShardRun> | undefined>;
  private run?: ShardRun;
  private isSettled = false;

  constructor(
    private readonly parts: LendingParts,
    private readonly call: HoldCall,
    public share: Share,
    private request: HoldRequest,
  ) {}

  get port(): number | undefined {
    return this.run?.port;
  }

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

  receive(request: HoldRequest): void {
    const { acquire, loaded, busy } = request;
    this.request = { ...this.request, acquire, loaded, busy };
    if (acquire && !this.visit && !this.over.signal.aborted) this.acquire().catch((error: unknown) => this.end(error));
    if (loaded && !this.isSettled) void this.run?.settle();
    this.isSettled ||= loaded;
    if (this.run) this.followHead();
  }

  /** The operator has changed the share, or taken it away. */
  reassign(share: Share | undefined): void {
    if (!share) return void this.revoke();
    this.share = share;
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
    const { arbiter, monitor } = this.parts;
    const visit = (this.visit = arbiter.visit(this.define()));
    const ticker = setInterval(() => this.tell({ progress: arbiter.whyWaiting(this.id) ?? "" }), PROGRESS_MS);
    const lease = await this.takeLease(visit).finally(() => clearInterval(ticker));
    if (!lease) return;
    this.run = lease.run;
    void lease.run.ended.then((account) => this.end(account));
    const [available, claim] = [arbiter.available(), this.claim()];
    const measured = this.share.devices.filter((device) => monitor.measured(device));
    const roomBytes = Object.fromEntries(
      measured.map((id) => [id, Math.floor(bytesOn(available, id) + bytesOn(claim, id))]),
    );
    this.tell({ progress: "", ticket: this.ticket, roomBytes });
  }

  private takeLease(visit: Visit<ShardRun>): Promise<Lease<ShardRun> | undefined> {
    return (this.lease = visit.acquire(this.over.signal).then(
      (lease) => {
        lease.cut.addEventListener("abort", () => this.end(lease.cut.reason));
        return lease;
      },
      // Once the worker runs, a lease only shows that the head is busy, and the head can do without.
      (error: unknown): undefined => {
        if (!this.run) this.end(error);
      },
    ));
  }

  private dropLease(): void {
    void this.lease?.then((lease) => lease?.release());
    this.lease = undefined;
  }

  /** Until the head has loaded, it is busy whatever it says. */
  private followHead(): void {
    if (this.request.loaded && !this.request.busy) this.dropLease();
    else if (!this.lease && this.visit && !this.update.revoked && !this.over.signal.aborted)
      void this.takeLease(this.visit);
  }

  private async revoke(): Promise<void> {
    if (!this.update.revoked) {
      this.tell({ revoked: true });
      // A lease that is still queued would load the shards again for nobody.
      if (this.run) this.visit?.workload.refuse(new BerthError("model_moved", "The shards are wanted back."));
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
    const { cacheKey, shards } = this.request;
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
          charges: { claim: () => this.claim(), observed },
          // By model, since the cache's hash is weak enough for one model to be made to collide with another.
          openCache: () =>
            tensorCache.open(
              `${uid} ${cacheKey}`,
              sum(shards, ({ bytes }) => bytes),
            ),
          revoke: () => this.revoke(),
        }),
    };
  }

  private tell(change: Partial<HoldUpdate>): void {
    if (!this.over.signal.aborted) this.call.write((this.update = { ...this.update, ...change }));
  }
}
