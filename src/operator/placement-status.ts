import { isDeepStrictEqual } from "node:util";
import { toConditions, type Verdict } from "../api/conditions.ts";
import {
  bestPhase,
  homeKey,
  type Home,
  type Memory,
  type Phase,
  type PlacementStatus,
} from "../api/model-placement.ts";
import { lostAliases, type NameIndex } from "../api/names.ts";
import { asNotReady, isUnderWay, SUSPENDED, type NotReady } from "../api/readiness.ts";
import { formatBytes } from "../api/units.ts";
import type { Sizing } from "../rpc/generated/berth.ts";
import type { LinkView } from "./cluster.ts";
import type { PlacementPlan } from "./plan.ts";

interface Outcome {
  phase: Phase;
  notReady?: NotReady;
}

type Links = ReadonlyMap<string, LinkView>;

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
  names: NameIndex,
  now: Date,
): PlacementStatus | undefined {
  const { placement, homes, reports } = plan;
  const previous = placement.status;
  const isAwaited = homes.some(({ head }) => {
    const link = links.get(head);
    return link?.report?.stopping || (link?.state !== "Lost" && !reports.has(head));
  });
  if (isAwaited && isDeepStrictEqual(previous?.homes, homes)) return undefined;

  const outcome = outcomeOf(plan, links);
  const homeReports = homes.flatMap(({ head }) => reports.get(head) ?? []);
  const sizing = [...homeReports, ...reports.values()].find((report) => report.sizing)?.sizing;
  const isSameSpec = previous?.observedGeneration === placement.metadata.generation && homes.length > 0;
  const memory = sizing ? memoryOf(sizing, homes[0], links) : isSameSpec ? previous.memory : undefined;
  return {
    observedGeneration: placement.metadata.generation,
    phase: outcome.phase,
    model: sizing?.facts ?? (isSameSpec ? previous.model : undefined),
    memory,
    size: memory && formatBytes(memory.totalBytes),
    download: homeReports.find(({ download }) => download)?.download,
    homes,
    conditions: toConditions(placement, verdicts(plan, outcome, names), now),
  };
}

function outcomeOf(plan: PlacementPlan, links: Links): Outcome {
  if (plan.placement.spec.residency === "Suspended") return { phase: "Suspended", notReady: SUSPENDED };
  const outcomes = plan.homes.map((home) => homeOutcome(home, plan, links.get(home.head)));
  const best = bestPhase(outcomes.map(({ phase }) => phase));
  return (
    outcomes.find(({ phase }) => phase === best) ??
    blockedBy(plan.shortfall ?? { reason: "Preparing", message: "Choosing a home." })
  );
}

function homeOutcome(home: Home, { reports }: PlacementPlan, link: LinkView | undefined): Outcome {
  if (link?.state === "Lost")
    return blockedBy({ reason: "NodeUnreachable", message: `The agent of ${home.head} does not answer.` });
  const broken = link?.report?.devices.find(
    ({ id, problem }) => problem && home.shards.some(({ device }) => device === id),
  );
  if (broken)
    return blockedBy({
      reason: "DeviceFailed",
      message: `${home.head}/${broken.id} cannot be used: ${broken.problem ?? ""}`,
    });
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

/** The estimate for the kind of device that it has, or else for the kind that it would get. */
function memoryOf({ onCpu, onGpu }: Sizing, home: Home | undefined, links: Links): Memory | undefined {
  const devices = home
    ? links.get(home.head)?.report?.devices.filter(({ id }) => id === home.shards[0]?.device)
    : [...links.values()].flatMap(({ report }) => report?.devices ?? []);
  return devices?.some(({ kind }) => kind === "Gpu") ? onGpu : onCpu;
}

/** Ready is always there. The others are there only while they hold. */
function verdicts(
  { placement, homes, shortfall }: PlacementPlan,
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
  if (taken.length > 0)
    found.push({ type: "AliasTaken", holds: true, reason: "NameConflict", message: taken.join(" ") });
  return found;
}
