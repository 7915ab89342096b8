import { sum } from "../../api/units.ts";
import { planPriming } from "./priming.ts";
import { RoomPlanner } from "./room.ts";
import {
  hasCome,
  isBusy,
  isGathering,
  type Decision,
  type Snapshot,
  type StopCause,
  type WorkloadView,
} from "./snapshot.ts";

const PURPOSES: Partial<Record<StopCause, string>> = { edit: "a change to its placement", swap: "another model" };

/** Decides what happens next on a node. It is pure: the arbiter calls it after every event, and carries out the steps. */
export function schedule(snapshot: Snapshot): Decision {
  const decision: Decision = {
    steps: [],
    draining: new Map(),
    committed: new Map(),
    paused: new Set(),
    reasons: new Map(),
    wakeAt: Infinity,
  };
  const leaving = snapshot.workloads.filter((workload) => leaves(workload, snapshot, decision));
  const wanted = new RoomPlanner(snapshot, decision, leaving).plan();
  for (const workload of snapshot.workloads) admit(workload, decision);
  if (!wanted && decision.steps.length === 0) planPriming(snapshot, decision);
  return decision;
}

/** Ends an engine that must go for reasons of its own. Returns whether its memory is on the way back. */
function leaves(workload: WorkloadView, snapshot: Snapshot, decision: Decision): boolean {
  const { id, phase, retiring, active, terms, lastUsedAt } = workload;
  if (phase === "unloaded") return false;
  if (phase === "stopping") return true;
  if (retiring) {
    if (phase === "resident") decision.draining.set(id, PURPOSES[retiring] ?? "an unload");
    if (active.length === 0) decision.steps.push({ action: "stop", id, cause: retiring });
    return active.length === 0;
  }
  if ((isGathering(workload) || workload.awaitsOthers) && !terms.pinned && !isBusy(workload)) {
    decision.steps.push({ action: "stop", id, cause: "swap" });
    return true;
  }
  const mayExpire = phase === "resident" && !terms.pinned && !isBusy(workload);
  if (!mayExpire || !hasCome(lastUsedAt + terms.idleTimeoutMs, snapshot, decision)) return false;
  decision.steps.push({ action: "stop", id, cause: "idle" });
  return true;
}

/** Admits in order of arrival, so that a long request is not passed over for ever. */
function admit({ id, phase, terms, active, waiting, progress }: WorkloadView, decision: Decision): void {
  if (waiting.length === 0) return;
  if (phase === "loading") decision.reasons.set(id, progress ?? "It is loading.");
  if (phase !== "resident") return;
  const drainsFor = decision.draining.get(id);
  if (drainsFor) {
    decision.reasons.set(id, `It is finishing its answers to make way for ${drainsFor}, and loads again after that.`);
    return;
  }

  let count = 0;
  let used = sum(active, ({ tokens }) => tokens);
  for (const { tokens } of waiting) {
    const running = active.length + count;
    if (running >= terms.slots) {
      decision.reasons.set(id, `All ${terms.slots} of its slots are busy. Raise spec.parallel.`);
      break;
    }
    if (running > 0 && used + tokens > terms.contextTokens) {
      const reason = `Its requests could overfill the ${terms.contextTokens} tokens that they share. Send a lower max_tokens, or raise spec.contextLength.`;
      decision.reasons.set(id, reason);
      decision.steps.push({ action: "recount", id });
      break;
    }
    count += 1;
    used += tokens;
  }
  if (count > 0) decision.steps.push({ action: "admit", id, count });
}
