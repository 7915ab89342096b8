import { orderBy } from "../../api/collections.ts";
import { CPU } from "../../api/gpu-node.ts";
import { fits, NO_CLAIM, plus, shortDevice } from "../../planner/claims.ts";
import { availableOn } from "./ledger.ts";
import { hasCome, type Decision, type Snapshot, type WorkloadView } from "./snapshot.ts";

/** Lets the last answer reach its client, and a follow-up arrive, before an engine starts to use a core. */
const SETTLE_MS = 20;

const likeliestFirst = ({ habits, now }: Snapshot): ((a: WorkloadView, b: WorkloadView) => number) =>
  orderBy(
    ({ terms }) => -terms.priority,
    ({ id }) => -habits.oddsOf(id, now),
  );

/** While nothing needs the node's cores, keeps the likeliest next models primed in spare memory, one step at a time. */
export function planPriming(snapshot: Snapshot, decision: Decision): void {
  const { workloads, devices, policy } = snapshot;
  const isQuiet = workloads.every(
    ({ phase, active, terms }) =>
      (active.length === 0 || !terms.devices.includes(CPU)) && ["unloaded", "primed", "resident"].includes(phase),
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
      const onCpu = workloads.filter(({ terms }) => terms.devices.includes(CPU));
      const quietSince = onCpu.reduce((latest, { lastUsedAt }) => Math.max(latest, lastUsedAt), -Infinity);
      if (hasCome(quietSince + SETTLE_MS, snapshot, decision))
        decision.steps.push({ action: "prime", id: candidate.id });
      return;
    }
    if (least && ranked.indexOf(least) > rank && fits(need, plus(available, [least.held]))) return drop(least);
  }
}
