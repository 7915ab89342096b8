import { messageOf } from "../api/errors.ts";
import { GROUP, type Kind, type ObjectMeta, type ObjectRef } from "../api/resource.ts";
import type { Logger } from "../runtime/log.ts";
import { pause } from "../runtime/time.ts";
import { ignoreStatus, type KubeClient } from "./client.ts";

interface Lease {
  metadata: ObjectMeta;
  spec: { holderIdentity?: string; leaseDurationSeconds?: number; leaseTransitions?: number };
}

export interface ElectionTimes {
  leaseMs: number;
  renewDeadlineMs: number;
  retryMs: number;
}

const LEASES: Kind<Lease> = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", plural: "leases" };
const EPOCH = `${GROUP}/epoch`;
const CUSTOMARY: ElectionTimes = { leaseMs: 15_000, renewDeadlineMs: 10_000, retryMs: 2000 };

/** Lease times have six fractional digits. */
const microTime = (): string => new Date().toISOString().replace("Z", "000Z");
const epochOf = (lease: Lease | undefined): number => Number(lease?.metadata.annotations?.[EPOCH]) || 0;

/** One term of leadership: `acquire`, then `hold` until it is lost or given up. */
export class LeaderElection {
  private epoch = 0;
  private observed = { resourceVersion: "", at: 0 };

  constructor(
    private readonly kube: KubeClient,
    private readonly lease: Required<ObjectRef>,
    /** A restarted process with the same identity takes over at once. */
    private readonly identity: string,
    private readonly log: Logger,
    private readonly times: ElectionTimes = CUSTOMARY,
  ) {}

  /** Resolves with an epoch above every earlier leader's, or undefined if the signal aborts first. */
  async acquire(signal: AbortSignal): Promise<number | undefined> {
    while (!signal.aborted) {
      if (await this.tryAcquire().catch((error: unknown) => this.warn(error))) return this.epoch;
      await pause(this.times.retryMs, signal);
    }
    return undefined;
  }

  /** Renews the lease. Resolves when leadership is lost, or once it has been handed back after the signal aborts. */
  async hold(signal: AbortSignal): Promise<void> {
    for (let renewedAt = performance.now(); ;) {
      await pause(this.times.retryMs, signal);
      const startedAt = performance.now();
      const leftMs = renewedAt + this.times.renewDeadlineMs - startedAt;
      if (leftMs <= 0) return;
      const renewal = this.update(signal.aborted ? { holderIdentity: null } : { renewTime: microTime() });
      const outcome = await Promise.race([renewal.catch((error: unknown) => this.warn(error)), pause(leftMs)]);
      if (signal.aborted || outcome === "lost") return;
      if (outcome === "held") renewedAt = startedAt;
    }
  }

  private async tryAcquire(): Promise<boolean> {
    const current = await this.kube.get(LEASES, this.lease);
    if (current && !this.isOpen(current)) return false;
    // The clock keeps epochs rising even if the Lease, or all of etcd, was deleted.
    this.epoch = Math.max(epochOf(current) + 1, Date.now());
    const claim = {
      metadata: {
        ...this.lease,
        resourceVersion: current?.metadata.resourceVersion,
        annotations: { [EPOCH]: String(this.epoch) },
      },
      spec: {
        holderIdentity: this.identity,
        leaseDurationSeconds: Math.ceil(this.times.leaseMs / 1000),
        leaseTransitions: (current?.spec.leaseTransitions ?? -1) + 1,
        acquireTime: microTime(),
        renewTime: microTime(),
      },
    };
    const written = current
      ? this.kube.patch(LEASES, this.lease, claim)
      : this.kube.create(LEASES, claim, this.lease.namespace);
    return (await written.catch(ignoreStatus(409))) !== undefined;
  }

  /** Expiry is timed on this machine's clock, from when the lease was last seen to change. */
  private isOpen({ metadata: { resourceVersion }, spec }: Lease): boolean {
    if (resourceVersion !== this.observed.resourceVersion) this.observed = { resourceVersion, at: performance.now() };
    const expired = performance.now() - this.observed.at > (spec.leaseDurationSeconds ?? 0) * 1000;
    return expired || !spec.holderIdentity || spec.holderIdentity === this.identity;
  }

  private async update(spec: object): Promise<"held" | "lost"> {
    const current = await this.kube.get(LEASES, this.lease);
    if (!current || epochOf(current) !== this.epoch || current.spec.holderIdentity !== this.identity) return "lost";
    await this.kube.patch(LEASES, this.lease, {
      metadata: { resourceVersion: current.metadata.resourceVersion },
      spec,
    });
    return "held";
  }

  private warn(error: unknown): undefined {
    this.log.warn({ cause: messageOf(error) }, "the leader lease cannot be reached");
  }
}
