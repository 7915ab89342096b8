import { isDeepStrictEqual } from "node:util";
import { toConditions, type Verdict } from "../api/conditions.ts";
import type { DeviceKind } from "../api/gpu-node.ts";
import {
  bestPhase,
  describeMove,
  homeKey,
  isMoving,
  nodesOf,
  type Home,
  type Memory,
  type Phase,
  type PlacementStatus,
} from "../api/model-placement.ts";
import { lostAliases, type NameIndex } from "../api/names.ts";
import { asNotReady, isUnderWay, SUSPENDED, type NotReady } from "../api/readiness.ts";
import { formatBytes } from "../api/units.ts";
import { arrange, onOneDevice, refit } from "../planner/charges.ts";
import { whyStranded } from "../planner/keeping.ts";
import type { LinkView } from "./cluster.ts";
import type { ClusterPlan, PlacementPlan } from "./plan.ts";

interface Outcome {
  phase: Phase;
  notReady?: NotReady;
}

type Links = ReadonlyMap<string, LinkView>;

type Fleet = Pick<ClusterPlan, "names" | "nodes">;

const READY_MESSAGES: Partial<Record<Phase, string>> = {
  Resident: "Loaded.",
  Loading: "Loading.",
  Warm: "In RAM; loads on request.",
  Cold: "On disk; loads on request.",
};

/** The one place where a ModelPlacement's status is decided. Undefined while an answer that is due has not come. */
export function placementStatus(
  plan: PlacementPlan,
  links: Links,
  { names, nodes }: Fleet,
  now: Date,
): PlacementStatus | undefined {
  const { placement, homes, move, reports } = plan;
  const previous = placement.status;
  const isAwaited = homes.some(
    (home) =>
      nodesOf(home).some((node) => links.get(node)?.state === "Awaited") ||
      (links.get(home.head)?.state !== "Lost" && !reports.has(home.head)),
  );
  if (isAwaited && isDeepStrictEqual(previous?.homes, homes) && previous?.move?.phase === move?.phase) return undefined;

  const outcome = outcomeOf(plan, nodes);
  const homeReports = homes.flatMap(({ head }) => reports.get(head) ?? []);
  const sizing = [...homeReports, ...reports.values()].find((report) => report.sizing)?.sizing;
  const isSameSpec = previous?.observedGeneration === placement.metadata.generation && homes.length > 0;
  const memory = memoryOf(plan, nodes) ?? (isSameSpec ? previous.memory : undefined);
  return {
    observedGeneration: placement.metadata.generation,
    phase: outcome.phase,
    model: sizing?.facts ?? (isSameSpec ? previous.model : undefined),
    memory,
    size: memory && formatBytes(memory.totalBytes),
    download: homeReports.find(({ download }) => download)?.download,
    homes,
    move,
    conditions: toConditions(placement, verdicts(plan, outcome, names), now),
  };
}

function outcomeOf(plan: PlacementPlan, nodes: Fleet["nodes"]): Outcome {
  if (plan.placement.spec.residency === "Suspended") return { phase: "Suspended", notReady: SUSPENDED };
  const outcomes = plan.homes.map((home) => homeOutcome(home, plan, nodes));
  const best = bestPhase(outcomes.map(({ phase }) => phase));
  return (
    outcomes.find(({ phase }) => phase === best) ??
    blockedBy(plan.shortfall ?? { reason: "Preparing", message: "Choosing a home." })
  );
}

function homeOutcome(home: Home, { reports }: PlacementPlan, nodes: Fleet["nodes"]): Outcome {
  const stranded = whyStranded(home, (name) => nodes.get(name));
  if (stranded) return blockedBy({ reason: "NodeUnreachable", message: stranded });
  for (const { node, device } of home.shards) {
    const problem = nodes.get(node)?.devices.find(({ id }) => id === device)?.problem;
    if (problem) return blockedBy({ reason: "DeviceFailed", message: `${node}/${device} cannot be used: ${problem}` });
  }
  const report = reports.get(home.head);
  if (report?.notReady) return blockedBy(asNotReady(report.notReady));
  const reported = report?.homes.find(({ key }) => key === homeKey(home));
  if (!reported) return blockedBy({ reason: "Preparing", message: `Handing it to ${home.head}.` });
  return reported.phase === "Failed"
    ? blockedBy({ reason: "EngineFailed", message: reported.failure ?? "" })
    : { phase: reported.phase };
}

function blockedBy(notReady: NotReady): Outcome {
  if (notReady.reason === "Downloading") return { phase: "Downloading", notReady };
  return {
    phase: ["Preparing", "NoNode", "NodeUnreachable"].includes(notReady.reason) ? "Pending" : "Failed",
    notReady,
  };
}

/** The estimate for its first home, or else for the kind of device that it would get. */
function memoryOf({ homes: [home], findings }: PlacementPlan, nodes: Fleet["nodes"]): Memory | undefined {
  const finding = [findings.get(home?.head ?? "") ?? [], ...findings.values()]
    .flat()
    .find((found) => "sizing" in found);
  if (!finding) return undefined;
  const { footprint } = finding.sizing;
  const kindAtHand = (): DeviceKind =>
    [...nodes.values()].some(({ devices }) => devices.some(({ kind }) => kind === "Gpu")) ? "Gpu" : "Cpu";
  return arrange(footprint, (home && refit(home, footprint.units.length)) ?? onOneDevice(footprint, kindAtHand()))
    .memory;
}

/** Ready is always there. The others are there only while they hold. */
function verdicts(
  { placement, homes, move, shortfall }: PlacementPlan,
  { phase, notReady }: Outcome,
  names: NameIndex,
): Verdict[] {
  const taken = lostAliases(names, placement).map(({ alias, owner }) => `The alias "${alias}" leads to ${owner}.`);
  const missing = homes.length > 0 && shortfall && !notReady ? shortfall : undefined;
  const served = [READY_MESSAGES[phase], missing?.message, ...taken].filter(Boolean).join(" ");
  const found: Verdict[] = [{ type: "Ready", holds: !notReady, ...(notReady ?? { reason: phase, message: served }) }];
  if (notReady && phase !== "Suspended")
    found.push({ type: isUnderWay(notReady) ? "Reconciling" : "Stalled", holds: true, ...notReady });
  if (missing) found.push({ type: "ReplicasMissing", holds: true, ...missing });
  if (move && isMoving(move))
    found.push({ type: "Moving", holds: true, reason: "DeviceThrashes", message: describeMove(move) });
  if (taken.length > 0)
    found.push({ type: "AliasTaken", holds: true, reason: "NameConflict", message: taken.join(" ") });
  return found;
}
