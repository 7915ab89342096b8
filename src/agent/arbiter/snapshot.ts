import type { BerthError } from "../../api/errors.ts";
import { CPU } from "../../api/gpu-node.ts";
import type { Claim } from "../../planner/claims.ts";
import type { Habits } from "./habits.ts";
import type { DeviceView } from "./ledger.ts";

export interface Policy {
  /** How long a busy model may go on admitting requests while another waits for its memory. */
  maxWaitMs: number;
  drainTimeoutMs: number;
  loadTimeoutMs: number;
  queueTimeoutMs: number;
  maxQueued: number;
  maxPrimed: number;
  /** How many of the node's processors it may use. */
  cores: number;
}

/** What one home of a model needs, and how it ranks. */
export interface Terms {
  name: string;
  claim: Claim;
  /** Where its layers are. The claim may also be on the node's RAM. */
  devices: readonly string[];
  /** Whether it has shards on other nodes, and so must gather before it takes any room here. */
  gathers?: boolean;
  /** What it holds while primed. Absent if it cannot be primed. */
  primedClaim?: Claim;
  pinned: boolean;
  priority: number;
  idleTimeoutMs: number;
  slots: number;
  contextTokens: number;
}

export type RunPhase =
  "unloaded" | "priming" | "primed" | "gathering" | "gathered" | "loading" | "resident" | "stopping";
export type StopCause = "swap" | "idle" | "unload" | "edit" | "failure";

export interface RequestView {
  enqueuedAt: number;
  /** The most of the shared context that it can fill. */
  tokens: number;
}

export interface WorkloadView {
  id: string;
  terms: Terms;
  phase: RunPhase;
  held: Claim;
  /** Set if its engine must end, whoever else wants the memory. */
  retiring?: StopCause;
  draining: boolean;
  /** What its start is waiting for, if it has said. */
  progress?: string;
  /** It has its room here, and its engine waits for that of later nodes. */
  awaitsOthers: boolean;
  /** Evictions have begun on its behalf, so it is next. */
  committed: boolean;
  loadedAt: number;
  /** Whether it has admitted a request since it loaded. */
  served: boolean;
  lastUsedAt: number;
  /** When it got its present revision and residency. */
  definedAt: number;
  /** It is not started before this, after a failure. */
  retryAt: number;
  /** Whether to prime it with no request waiting. */
  expected: boolean;
  active: readonly RequestView[];
  /** Oldest first. */
  waiting: readonly RequestView[];
}

export interface Snapshot {
  now: number;
  policy: Policy;
  devices: readonly DeviceView[];
  workloads: readonly WorkloadView[];
  habits: Pick<Habits, "oddsOf">;
}

export type Step =
  | { action: "load" | "prime" | "gather"; id: string }
  | { action: "stop"; id: string; cause: StopCause }
  /** These two apply to the oldest `count` waiting requests. */
  | { action: "admit"; id: string; count: number }
  | { action: "refuse"; id: string; count: number; error: BerthError }
  /** A tighter count of its requests' tokens might admit more. */
  | { action: "recount"; id: string }
  | { action: "measure"; device: string };

export interface Decision {
  steps: Step[];
  /** Resident models that admit nothing, each with what it drains for. */
  draining: Map<string, string>;
  /** Those for which evictions have begun, each with its victims. */
  committed: Map<string, readonly string[]>;
  /** Engines that are being primed, and must leave the cores to another for now. */
  paused: Set<string>;
  /** Why the requests that remain are waiting. */
  reasons: Map<string, string>;
  /** When to decide again even if nothing happens. */
  wakeAt: number;
}

export const isPrimed = ({ phase }: WorkloadView): boolean => phase === "priming" || phase === "primed";

export const isGathering = ({ phase }: WorkloadView): boolean => phase === "gathering" || phase === "gathered";

export const isBusy = ({ active, waiting }: WorkloadView): boolean => active.length + waiting.length > 0;

export const isOnCpu = ({ terms }: WorkloadView): boolean => terms.devices.includes(CPU);

/** An engine on the CPU takes every core, and its threads wait for each other. Priming beside it brings it to a halt. */
export const usesCores = (workload: WorkloadView): boolean =>
  isOnCpu(workload) && ["loading", "resident"].includes(workload.phase) && isBusy(workload);

/** Whether `time` has come. If not, the decision is made again when it does. */
export function hasCome(time: number, { now }: Snapshot, decision: Decision): boolean {
  if (time > now) decision.wakeAt = Math.min(decision.wakeAt, time);
  return time <= now;
}
