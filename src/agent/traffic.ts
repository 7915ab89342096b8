import { isDeepStrictEqual } from "node:util";
import { homeKey } from "../api/model-placement.ts";
import type { Swap } from "../rpc/generated/history.ts";
import type { Traffic, Use } from "../rpc/generated/traffic.ts";
import type { Changes } from "../runtime/time.ts";
import type { Arbiter } from "./arbiter/arbiter.ts";
import { isBusy } from "./arbiter/snapshot.ts";
import type { Workload } from "./arbiter/workload.ts";
import type { EngineRun } from "./engines/engine-run.ts";
import { workloadId, type NodeModel } from "./node-parts.ts";
import { Pace } from "./pace.ts";
import { Rivalries } from "./rivalries.ts";

interface Metered {
  arbiter: Arbiter<EngineRun>;
  models: ReadonlyMap<string, NodeModel>;
  changes: Changes;
}

const SUM_UP_MS = 1000;

/** Sums up how the node's models are used, for the operator. */
export class TrafficMeter {
  private traffic: Traffic = { uses: [], rivalries: [] };
  /** Only the homes that have had a request. */
  private readonly watched = new Map<Workload<EngineRun>, Pace>();
  private readonly noted = new WeakSet<Swap>();
  private readonly rivalries = new Rivalries();
  private timer?: NodeJS.Timeout;

  constructor(private readonly node: Metered) {
    node.arbiter.changes.subscribe(() => this.observe());
  }

  report(): Traffic {
    return this.traffic;
  }

  /** This runs for every request, so it only notes what has changed. */
  private observe(): void {
    const now = performance.now();
    for (const workload of this.node.arbiter.list()) {
      if (isBusy(workload) && !this.watched.has(workload)) this.watched.set(workload, new Pace());
      this.watched.get(workload)?.note(isBusy(workload), now);
      const swap = workload.run?.swap;
      if (!swap || this.noted.has(swap)) continue;
      this.noted.add(swap);
      this.noteSwap(workload, swap, now);
    }
    this.sumUpSoon();
  }

  private noteSwap({ terms }: Workload<EngineRun>, { cause, evicted, device }: Swap, now: number): void {
    if (cause !== "Request") return;
    for (const name of evicted) {
      const homes = this.node.arbiter.list().filter((other) => other.terms.name === name);
      // The shards of another node's split are no longer listed. One evicted only for its RAM shares no device.
      const theirs = homes.length > 0 ? homes.flatMap((home) => home.terms.devices) : [device];
      const shared = terms.devices.find((id) => theirs.includes(id));
      if (shared) this.rivalries.note(shared, terms.name, name, now);
    }
  }

  private sumUpSoon(): void {
    if (this.watched.size > 0) this.timer ??= setTimeout(() => this.sumUp(), SUM_UP_MS).unref();
  }

  private sumUp(): void {
    const now = performance.now();
    for (const [workload, pace] of this.watched) {
      if (workload.removed) for (const device of workload.terms.devices) this.rivalries.forget(device);
      if (workload.removed || pace.restSeconds(now) === undefined) this.watched.delete(workload);
    }
    const traffic = { uses: this.uses(now), rivalries: this.rivalries.list(now) };
    this.timer = undefined;
    this.sumUpSoon();
    if (isDeepStrictEqual(traffic, this.traffic)) return;
    this.traffic = traffic;
    this.node.changes.notify();
  }

  private uses(now: number): Use[] {
    return [...this.node.models].flatMap(([uid, { desired }]) =>
      desired.homes.map(homeKey).flatMap((home) => {
        const workload = this.node.arbiter.get(workloadId(uid, home));
        const restSeconds = workload && this.watched.get(workload)?.restSeconds(now);
        return restSeconds === undefined ? [] : [{ uid, home, restSeconds }];
      }),
    );
  }
}
