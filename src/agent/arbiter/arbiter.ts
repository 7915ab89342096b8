import { BerthError } from "../../api/errors.ts";
import { formatDuration, sum } from "../../api/units.ts";
import { Changes, MAX_TIMER_MS } from "../../runtime/time.ts";
import type { Claim } from "../../planner/claims.ts";
import { Habits } from "./habits.ts";
import { availableOn, type DeviceView } from "./ledger.ts";
import { findObstacle } from "./obstacles.ts";
import { schedule } from "./schedule.ts";
import { isBusy, type Policy, type Step, type StopCause, type Terms } from "./snapshot.ts";
import type { LoadCause } from "./timeline.ts";
import { Workload, type Definition, type Observer, type Run, type Ticket } from "./workload.ts";

export interface Devices {
  views(): DeviceView[];
  /** Takes a reading. It never fails: a device that cannot be read has a `problem`. */
  measure(device: string): Promise<void>;
}

export interface LeaseRequest<R> {
  tokens: number;
  recount?: (run: R) => Promise<number>;
  /** Withdraws the request while it waits. */
  signal: AbortSignal;
  keepAliveMs?: number;
  /** What the history says of a load that it leads to. By default, a request. */
  cause?: LoadCause;
}

/** The right to use a loaded model, which is not evicted until `release`. */
export interface Lease<R> {
  run: R;
  /** Aborts, with a `BerthError`, if the engine dies or a deadline or a forced unload ends it. */
  cut: AbortSignal;
  release(): void;
}

/** A user of the node's memory that is none of its own models, and is known only while it is wanted. */
export interface Visit<R extends Run> {
  workload: Workload<R>;
  /** It waits for as long as the signal lets it. */
  acquire(signal: AbortSignal): Promise<Lease<R>>;
  /** Resolves once its memory is back. */
  leave(): Promise<void>;
}

const stopping = (): BerthError => new BerthError("node_stopping", "The node's agent is stopping.");

/** A node's one queue. It decides when each model holds memory, and hands out leases. */
export class Arbiter<R extends Run> {
  readonly changes = new Changes();
  readonly habits = new Habits();
  private readonly workloads = new Map<string, Workload<R>>();
  private readonly visitors = new Map<string, Workload<Run>>();
  private reasons = new Map<string, string>();
  private alarm?: NodeJS.Timeout;
  private decisionPending = false;
  private readonly measuring = new Set<string>();
  private isClosed = false;

  constructor(
    private readonly devices: Devices,
    private readonly policy: Policy,
    private readonly observer: Observer,
  ) {}

  get(id: string): Workload<R> | undefined {
    return this.workloads.get(id);
  }

  /** Includes models that were removed and still hold memory. */
  list(): Workload<R>[] {
    return [...this.workloads.values()];
  }

  /** Everything in the ledger. */
  holders(): Workload<Run>[] {
    return [...this.workloads.values(), ...this.visitors.values()];
  }

  available(): Claim {
    return availableOn(this.devices.views(), this.holders());
  }

  /** Why something would not fit even if everything that can be evicted were. */
  obstacleTo(terms: Terms): BerthError | undefined {
    if (this.isClosed) return stopping();
    return findObstacle({ terms }, { devices: this.devices.views(), workloads: this.holders() });
  }

  visit<V extends Run>(definition: Definition<V>, observer = this.observer): Visit<V> {
    if (this.isClosed) throw stopping();
    const workload = new Workload(definition, this.policy, observer, () => this.reconsider());
    this.visitors.set(workload.id, workload);
    return {
      workload,
      acquire: (signal) => this.enqueue(workload, { tokens: 0, signal }, MAX_TIMER_MS),
      leave: async () => {
        this.remove(workload);
        this.reconsider();
        await this.changes.until(() => !this.visitors.has(workload.id), Infinity);
      },
    };
  }

  whyWaiting(id: string): string | undefined {
    return this.reasons.get(id);
  }

  /** Replaces the set of models. One that is left out finishes its answers first. */
  define(definitions: readonly Definition<R>[]): void {
    if (this.isClosed) return;
    const ids = new Set(definitions.map(({ id }) => id));
    for (const workload of this.list().filter(({ id }) => !ids.has(id))) this.remove(workload);
    for (const definition of definitions) {
      const existing = this.workloads.get(definition.id);
      if (existing) existing.redefine(definition);
      else
        this.workloads.set(
          definition.id,
          new Workload(definition, this.policy, this.observer, () => this.reconsider()),
        );
    }
    this.reconsider();
  }

  /** Waits for the model's turn, loading it if need be. */
  async acquire(id: string, request: LeaseRequest<R>): Promise<Lease<R>> {
    const workload = this.admissible(id);
    if (request.cause !== "Benchmark") this.habits.note(id, performance.now());
    return this.enqueue(workload, request, this.policy.queueTimeoutMs);
  }

  private async enqueue<V extends Run>(
    workload: Workload<V>,
    request: LeaseRequest<V>,
    timeoutMs: number,
  ): Promise<Lease<V>> {
    const { tokens, recount, signal, keepAliveMs, cause = "Request" } = request;
    signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      const cut = new AbortController();
      const stopWaiting = (): void => {
        clearTimeout(deadline);
        signal.removeEventListener("abort", withdraw);
      };
      const ticket: Ticket<V> = {
        enqueuedAt: performance.now(),
        tokens,
        cause,
        recount,
        admit: (run) => {
          stopWaiting();
          workload.touch(keepAliveMs);
          resolve({ run, cut: cut.signal, release: () => workload.leave(ticket) });
        },
        fail: (error) => {
          stopWaiting();
          workload.leave(ticket);
          cut.abort(error);
          reject(error);
        },
      };
      const withdraw = (): void => ticket.fail(new BerthError("answer_cut", "The request was cancelled."));
      const deadline = setTimeout(() => ticket.fail(this.queueTimeout(workload)), timeoutMs);
      signal.addEventListener("abort", withdraw);
      workload.waiting.push(ticket);
      this.reconsider();
    });
  }

  /** Resolves once the model's memory is back, with whether it was loaded. Aborting takes the request back. */
  async unload(id: string, force: boolean, signal: AbortSignal, cause: StopCause = "unload"): Promise<boolean> {
    const workload = this.find(id);
    if (!workload) return false;
    const { run, phase } = workload;
    const withdraw = workload.requestUnload(cause);
    if (force)
      workload.cut(
        cause,
        new BerthError("answer_cut", `The answer was cut: ${workload.terms.name} was unloaded by force.`),
      );
    this.reconsider();
    await this.changes.until(() => run === undefined || workload.run !== run, Infinity, signal);
    withdraw();
    this.reconsider();
    signal.throwIfAborted();
    return phase === "resident" || phase === "loading";
  }

  /** Takes no more requests, and ends every engine once its answers have ended or the grace has. */
  async close(graceMs: number): Promise<void> {
    for (const workload of this.holders()) this.remove(workload, stopping());
    this.isClosed = true;
    this.reconsider();
    await this.changes.until(() => this.holders().length === 0, graceMs);
    const limit = `${formatDuration(graceMs)} (--shutdown-grace)`;
    const error = new BerthError("answer_cut", `The answer was cut: the node's agent had to stop within ${limit}.`);
    for (const workload of this.holders()) workload.cut("unload", error);
    await this.changes.until(() => this.holders().length === 0, Infinity);
  }

  /** Decides again once the current event has been handled in full. */
  reconsider(): void {
    if (this.decisionPending) return;
    this.decisionPending = true;
    queueMicrotask(() => {
      this.decisionPending = false;
      this.decide();
    });
  }

  private find(id: string): Workload<Run> | undefined {
    return this.workloads.get(id) ?? this.visitors.get(id);
  }

  private remove(workload: Workload<Run>, error?: BerthError): void {
    workload.removed = true;
    workload.refuse(
      error ?? new BerthError("model_moved", `${workload.terms.name} was changed or removed while the request waited.`),
    );
  }

  private admissible(id: string): Workload<R> {
    if (this.isClosed) throw stopping();
    const workload = this.workloads.get(id);
    if (!workload || workload.removed) throw new BerthError("model_moved", "The model has no such home on this node.");
    const pausedMs = workload.retryAt - performance.now();
    if (workload.failure && pausedMs > 0) {
      throw new BerthError(
        workload.failure.code,
        `${workload.failure.message}\nIt will not be started again for ${formatDuration(pausedMs)}.`,
      );
    }
    // One model's backlog must not shut out a loaded model that has none.
    const hasNoBacklog = workload.phase === "resident" && workload.waiting.length === 0;
    if (!hasNoBacklog && sum(this.list(), ({ waiting }) => waiting.length) >= this.policy.maxQueued) {
      throw new BerthError(
        "queue_full",
        `The node's queue is full, with ${this.policy.maxQueued} requests (--max-queued). Try again shortly.`,
      );
    }
    return workload;
  }

  private queueTimeout({ id, terms }: Workload<Run>): BerthError {
    const limit = `${formatDuration(this.policy.queueTimeoutMs)} (--queue-timeout)`;
    return new BerthError(
      "queue_timeout",
      `${terms.name} did not take the request within ${limit}. ${this.reasons.get(id) ?? ""}`,
    );
  }

  private decide(): void {
    for (const { id } of this.holders().filter(({ removed, phase }) => removed && phase === "unloaded")) {
      for (const known of [this.workloads, this.visitors]) known.delete(id);
      this.habits.forget(id);
    }
    const [now, workloads, { policy, habits }] = [performance.now(), this.holders(), this];
    const decision = schedule({ now, policy, devices: this.devices.views(), workloads, habits });

    this.reasons = decision.reasons;
    for (const workload of workloads) {
      workload.commit(decision.committed.get(workload.id)?.flatMap((id) => this.find(id)?.departure ?? []));
      workload.pause(decision.paused.has(workload.id));
      workload.drainFor(decision.draining.get(workload.id));
      workload.run?.note?.({ isBusy: isBusy(workload), isDraining: workload.draining });
    }
    for (const step of decision.steps) this.carryOut(step);
    // These steps change what the others may do: a first answer ends a model's protection, and a stop frees its turn.
    if (decision.steps.some(({ action }) => action !== "measure" && action !== "recount")) this.reconsider();

    clearTimeout(this.alarm);
    if (decision.wakeAt < Infinity) {
      this.alarm = setTimeout(() => this.reconsider(), Math.min(Math.ceil(decision.wakeAt - now), MAX_TIMER_MS));
    }
    this.changes.notify();
  }

  private carryOut(step: Step): void {
    if (step.action === "measure") return this.measure(step.device);
    const workload = this.find(step.id);
    if (!workload) return;
    switch (step.action) {
      case "load":
        return workload.load();
      case "prime":
        return workload.prime();
      case "gather":
        return workload.gather();
      case "stop":
        return workload.stop(step.cause);
      case "admit":
        return workload.admit(step.count);
      case "refuse":
        return workload.refuse(step.error, step.count);
      case "recount":
        return this.recount(workload);
    }
  }

  private measure(device: string): void {
    if (this.measuring.has(device)) return;
    this.measuring.add(device);
    void this.devices.measure(device).then(() => {
      this.measuring.delete(device);
      this.reconsider();
    });
  }

  private recount({ run, active, waiting, terms }: Workload<Run>): void {
    for (const ticket of [...active, ...waiting.slice(0, terms.slots)]) {
      if (!ticket.recount || !run) continue;
      const counted = ticket.recount(run);
      ticket.recount = undefined;
      counted.then(
        (tokens) => {
          ticket.tokens = Math.min(ticket.tokens, tokens);
          this.reconsider();
        },
        // The first count was an upper bound, so it is safe to keep.
        () => undefined,
      );
    }
  }
}
