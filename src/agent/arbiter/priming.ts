import { orderBy } from "../../api/collections.ts";
import { fits, NO_CLAIM, plus, shortDevice } from "../../planner/claims.ts";
import { availableOn } from "./ledger.ts";
import {
  hasCome,
  isBusy,
  isPrimed,
  isOnCpu,
  usesCores,
  type Decision,
  type Snapshot,
  type WorkloadView,
} from "./snapshot.ts";

/** Lets the last answer reach its client, and a follow-up arrive, before an engine starts to use a core. */
const SETTLE_MS = 20;

const likeliestFirst = ({ habits, now }: Snapshot): ((a: WorkloadView, b: WorkloadView) => number) =>
  orderBy(
    ({ waiting }) => waiting[0]?.enqueuedAt ?? Infinity,
    ({ terms }) => -terms.priority,
    ({ id }) => -habits.oddsOf(id, now),
  );

/** Which engines are primed while requests wait, and which primings stand back for an engine that computes. */
export class Primer {
  private readonly begun = new Set<WorkloadView>();
  private readonly areCoresInUse: boolean;
  /** Whether a request waits for a priming that this decision began. */
  private isAwaited = false;

  constructor(
    private readonly snapshot: Snapshot,
    private readonly decision: Decision,
  ) {
    const { workloads } = snapshot;
    this.areCoresInUse = workloads.some(usesCores);
    for (const workload of this.areCoresInUse ? workloads : [])
      if (workload.phase === "priming" && isOnCpu(workload)) decision.paused.add(workload.id);
  }

  start(workload: WorkloadView, isItsTurn: boolean): boolean {
    const { workloads, policy } = this.snapshot;
    // A model with a request waiting may be one more than the limit.
    const isWithinLimit = workloads.filter(isPrimed).length + this.begun.size <= policy.maxPrimed;
    if (workload.phase !== "unloaded" || this.begun.has(workload) || !isWithinLimit) return false;
    if (!isItsTurn && !this.hasIdleCore()) return false;
    this.isAwaited ||= isItsTurn;
    this.begun.add(workload);
    this.decision.steps.push({ action: "prime", id: workload.id });
    return true;
  }

  /** Those that could be primed beside the one that a request waits for, the likeliest first. */
  companions(): WorkloadView[] {
    if (!this.isAwaited) return [];
    return this.snapshot.workloads.filter(({ expected }) => expected).sort(likeliestFirst(this.snapshot));
  }

  /** Priming takes one core. While requests are for the CPU, another is idle only for as long as they wait for that. */
  private hasIdleCore(): boolean {
    const { workloads, policy } = this.snapshot;
    const priming = workloads.filter(({ phase }) => phase === "priming").length + this.begun.size;
    if (this.isAwaited) return !this.areCoresInUse && priming < Math.min(2, policy.cores);
    return priming === 0 && !workloads.some((workload) => isOnCpu(workload) && isBusy(workload));
  }
}

/** While nothing needs the node's cores, keeps the likeliest next models primed in spare memory, one step at a time. */
export function planPriming(snapshot: Snapshot, decision: Decision): void {
  const { workloads, devices, policy } = snapshot;
  const isQuiet = workloads.every(
    (workload) => !usesCores(workload) && ["unloaded", "primed", "resident"].includes(workload.phase),
  );
  if (!isQuiet) return;

  const available = availableOn(devices, workloads);
  const ranked = workloads
    .filter(
      ({ phase, expected, terms }) => phase === "primed" || (phase === "unloaded" && expected && terms.primedClaim),
    )
    .sort(likeliestFirst(snapshot));
  const primed = ranked.filter(({ phase }) => phase === "primed");
  const drop = ({ id }: WorkloadView): void => void decision.steps.push({ action: "stop", id, cause: "swap" });

  const least = primed.at(-1);
  const overdrawn = primed.findLast(({ held }) => shortDevice(held, plus(available, [held])) !== undefined);
  if (overdrawn) return drop(overdrawn);
  if (least && primed.length > policy.maxPrimed) return drop(least);

  for (const [rank, candidate] of ranked.entries()) {
    if (candidate.phase === "primed") continue;
    const need = candidate.terms.primedClaim ?? NO_CLAIM;
    if (primed.length < policy.maxPrimed && fits(need, available)) {
      const quietSince = workloads
        .filter(isOnCpu)
        .reduce((latest, { lastUsedAt }) => Math.max(latest, lastUsedAt), -Infinity);
      if (hasCome(quietSince + SETTLE_MS, snapshot, decision))
        decision.steps.push({ action: "prime", id: candidate.id });
      return;
    }
    if (least && ranked.indexOf(least) > rank && fits(need, plus(available, [least.held]))) return drop(least);
  }
}
