import { orderBy } from "../../api/collections.ts";
import { nameAsSeenBy } from "../../api/names.ts";
import { formatList } from "../../api/units.ts";
import { fits, minus, NO_CLAIM, plus, type Claim } from "../../planner/claims.ts";
import { chooseVictims } from "../../planner/evictions.ts";
import { availableOn, type DeviceView } from "./ledger.ts";
import { findObstacle } from "./obstacles.ts";
import { Primer } from "./priming.ts";
import { hasCome, isBusy, isPrimed, type Decision, type Snapshot, type WorkloadView } from "./snapshot.ts";

const REMEASURE_MS = 500;

const mostExpendableFirst = orderBy<WorkloadView>(
  (workload) => !isPrimed(workload),
  // A drain that has begun for a swap is seen through. One for an edit may be long, and is no reason to wait.
  ({ draining, retiring }) => !draining || retiring !== undefined,
  (workload) => isBusy(workload) || workload.phase === "loading",
  ({ terms }) => terms.priority,
  ({ lastUsedAt }) => lastUsedAt,
);

/**
 * Finds room for each model that is wanted and not loaded, in turn. It keeps two balances, so that a later model may
 * use spare memory at once but never takes what an earlier one is waiting for.
 */
export class RoomPlanner {
  /** What is free at this moment. */
  private available: Claim;
  /** What will be free once everything decided so far has happened. */
  private planned: Claim;
  /** Those whose memory is already counted in `planned`. */
  private readonly spokenFor: Set<WorkloadView>;
  private readonly primer: Primer;

  constructor(
    private readonly snapshot: Snapshot,
    private readonly decision: Decision,
    leaving: readonly WorkloadView[],
  ) {
    const { devices, workloads } = snapshot;
    this.available = availableOn(devices, workloads);
    this.planned = plus(
      this.available,
      leaving.map(({ held }) => held),
    );
    this.spokenFor = new Set(leaving);
    this.primer = new Primer(snapshot, decision);
  }

  /** Returns whether any model is about to load. */
  plan(): boolean {
    const wanted = this.snapshot.workloads
      .filter(
        ({ phase, terms, waiting }) =>
          phase !== "loading" && phase !== "resident" && (terms.pinned || waiting.length > 0),
      )
      .filter((workload) => this.canLoad(workload))
      .sort(
        orderBy(
          ({ terms }) => !terms.pinned,
          ({ committed }) => !committed,
          (workload) => this.dueAt(workload) > this.snapshot.now,
          ({ terms }) => -terms.priority,
          // The longest queue makes the most of a load, and lets the others grow meanwhile.
          (workload) => (this.dueAt(workload) > this.snapshot.now ? -workload.waiting.length : 0),
          (workload) => this.dueAt(workload),
        ),
      );
    for (const workload of wanted) this.makeRoom(workload);
    for (const workload of this.primer.companions()) if (!this.spokenFor.has(workload)) this.primeAhead(workload);
    return wanted.length > 0;
  }

  /** When it has waited long enough to interrupt a busy model. */
  private dueAt({ waiting, terms }: WorkloadView): number {
    return terms.pinned ? -Infinity : (waiting[0]?.enqueuedAt ?? Infinity) + this.snapshot.policy.maxWaitMs;
  }

  /** Nothing is evicted for a model that could not load even then. */
  private canLoad(workload: WorkloadView): boolean {
    const { snapshot, decision } = this;
    const { id, terms, waiting, retryAt, definedAt, committed } = workload;
    if (!hasCome(retryAt, snapshot, decision))
      return this.wait(workload, "Its last start failed, and it is about to start again.");

    const devices = snapshot.devices.filter((device) => device.id in terms.claim);
    const measure = (stale: readonly DeviceView[]): void =>
      void decision.steps.push(...stale.map(({ id: device }) => ({ action: "measure" as const, device })));
    // Evictions that have begun are not called off for want of a reading: each release takes one.
    const wantedSince = committed ? -Infinity : (waiting[0]?.enqueuedAt ?? Math.max(definedAt, retryAt));
    const unread = devices.filter(({ measuredAt }) => measuredAt < wantedSince);
    measure(unread);
    if (unread.length > 0) return this.wait(workload, "Reading the device's free memory.");

    const obstacle = findObstacle(workload, snapshot);
    if (!obstacle) return true;
    const mayPass = obstacle.retry;
    if (mayPass) measure(devices.filter(({ answeredAt }) => hasCome(answeredAt + REMEASURE_MS, snapshot, decision)));
    const count = waiting.filter(
      ({ enqueuedAt }) => !mayPass || hasCome(enqueuedAt + snapshot.policy.maxWaitMs, snapshot, decision),
    ).length;
    if (count > 0) decision.steps.push({ action: "refuse", id, count, error: obstacle });
    return this.wait(workload, obstacle.message);
  }

  private makeRoom(workload: WorkloadView): void {
    const { id, terms, held, phase } = workload;
    if (terms.gathers && phase !== "gathered") {
      if (phase === "unloaded") this.decision.steps.push({ action: "gather", id });
      this.wait(workload, workload.progress ?? "Asking the other nodes of its split.");
      return;
    }
    const ownShare = this.spokenFor.has(workload) ? NO_CLAIM : held;
    const candidates = this.snapshot.workloads
      .filter((other) => other !== workload && other.phase !== "unloaded" && !this.spokenFor.has(other))
      .filter((other) => !other.terms.pinned)
      .sort(mostExpendableFirst);
    const victims = chooseVictims(terms.claim, plus(this.planned, [ownShare]), candidates);
    if (!victims) {
      this.primeAhead(workload);
      hasCome(this.dueAt(workload), this.snapshot, this.decision);
      this.wait(workload, "Other models are ahead of it in the queue.");
      return;
    }

    const isStartable =
      phase === "unloaded" || ((isPrimed(workload) || phase === "gathered") && !this.isStopped(workload));
    if (victims.length === 0 && isStartable && fits(terms.claim, plus(this.available, [held]))) {
      this.decision.steps.push({ action: "load", id });
      this.available = minus(plus(this.available, [held]), [terms.claim]);
    } else {
      this.awaitRoom(workload, victims);
    }
    this.planned = minus(plus(this.planned, [ownShare, ...victims.map((victim) => victim.held)]), [terms.claim]);
    for (const settled of [workload, ...victims]) this.spokenFor.add(settled);
  }

  private awaitRoom(workload: WorkloadView, victims: readonly WorkloadView[]): void {
    const { id, terms, committed, phase } = workload;
    const names = formatList(victims.map((victim) => nameAsSeenBy(terms.name, victim.terms.name)));
    this.wait(
      workload,
      victims.length > 0 ? `It needs the memory of ${names}, which is in use.` : "Memory is being released for it.",
    );
    if (committed) this.decision.committed.set(id, []);
    if (victims.length === 0) return;
    const isItsTurn = victims.every((victim) => this.mayInterrupt(victim, workload));
    if (isItsTurn) this.decision.paused.delete(id);
    // Priming proves that the engine accepts the file, so the victims stay until it has.
    const isUnproven = !committed && (phase === "priming" || this.prime(workload, isItsTurn));
    if (isUnproven || !isItsTurn) return;

    this.decision.committed.set(
      id,
      victims.map((victim) => victim.id),
    );
    for (const victim of victims) {
      if (victim.phase === "resident")
        this.decision.draining.set(victim.id, nameAsSeenBy(victim.terms.name, terms.name));
      if (victim.active.length === 0) this.decision.steps.push({ action: "stop", id: victim.id, cause: "swap" });
    }
  }

  private mayInterrupt(victim: WorkloadView, newcomer: WorkloadView): boolean {
    if (victim.phase === "loading") return false;
    if (isPrimed(victim) || victim.draining || !isBusy(victim)) return true;
    if (!victim.served) return false;
    if (newcomer.terms.priority > victim.terms.priority) return true;
    // A model keeps its turn for as long as the newcomer must wait, or slow loads would serve one batch each.
    const turnEndsAt = victim.loadedAt + this.snapshot.policy.maxWaitMs;
    return hasCome(Math.max(this.dueAt(newcomer), turnEndsAt), this.snapshot, this.decision);
  }

  private prime(workload: WorkloadView, isItsTurn: boolean): boolean {
    const { primedClaim } = workload.terms;
    if (!primedClaim || !fits(primedClaim, this.available) || !fits(primedClaim, this.planned)) return false;
    if (!this.primer.start(workload, isItsTurn)) return false;
    this.available = minus(this.available, [primedClaim]);
    return true;
  }

  /** For one that has no room planned, and so must leave what is planned for others. */
  private primeAhead(workload: WorkloadView): void {
    if (this.prime(workload, false)) this.planned = minus(this.planned, [workload.terms.primedClaim ?? NO_CLAIM]);
  }

  private isStopped({ id }: WorkloadView): boolean {
    return this.decision.steps.some((step) => step.action === "stop" && step.id === id);
  }

  private wait({ id }: WorkloadView, reason: string): false {
    this.decision.reasons.set(id, reason);
    return false;
  }
}
