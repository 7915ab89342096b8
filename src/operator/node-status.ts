import { toConditions, type Verdict } from "../api/conditions.ts";
import { RESTARTING, type GpuNode, type NodeStatus } from "../api/gpu-node.ts";
import { keyOf } from "../api/resource.ts";
import { formatBytes, formatList, sum } from "../api/units.ts";
import type { Endpoints, Problem } from "../rpc/generated/berth.ts";
import type { LinkView } from "./cluster.ts";
import type { PlacementPlan } from "./plan.ts";

type Link = LinkView & { endpoints: Endpoints };

interface Agent {
  link: Link | undefined;
  /** Why its pod does not run. */
  trouble: Problem | undefined;
}

/** The one place where a GpuNode's status is decided. Undefined while its agent is awaited. */
export function nodeStatus(
  node: GpuNode,
  { link, trouble }: Agent,
  models: readonly PlacementPlan[],
  now: Date,
): NodeStatus | undefined {
  if (link?.state === "Awaited" && !link.report?.stopping) return undefined;
  const reported = link?.report?.devices.map(({ id, name, kind, totalBytes, allocatableBytes, bytesPerSecond }) => ({
    id,
    name,
    kind,
    totalBytes,
    allocatableBytes,
    bytesPerSecond,
  }));
  const devices = reported ?? node.status?.devices ?? [];
  const links = link?.report?.links ?? node.status?.links;
  const resident = models
    .map(({ placement }) => placement.metadata)
    .filter(({ uid }) => link?.modelReport(uid)?.homes.some(({ phase }) => phase === "Resident"));
  return {
    observedGeneration: node.metadata.generation,
    endpoints: link?.endpoints,
    devices,
    ram: link?.report ? link.report.ram : node.status?.ram,
    links: links?.length ? links : undefined,
    engines: link?.report?.engines ?? node.status?.engines ?? [],
    summary: {
      devices: formatList(
        devices.map(({ name }) => name),
        4,
      ),
      memory: formatBytes(sum(devices, ({ allocatableBytes }) => allocatableBytes)),
      resident: formatList(resident.map(keyOf).sort(), 4),
    },
    conditions: toConditions(node, verdicts({ link, trouble }), now),
  };
}

function verdicts({ link, trouble }: Agent): Verdict[] {
  const notReady = (reason: string, message: string): Verdict[] => [{ type: "Ready", holds: false, reason, message }];
  if (link?.report?.stopping) return notReady(RESTARTING, "The agent is finishing its answers, or starting again.");
  if (trouble) return notReady(trouble.reason, trouble.message);
  if (!link) return notReady("NoAgent", "No agent has announced itself for this node.");
  if (!link.report)
    return notReady(
      "AgentUnreachable",
      `The agent at ${link.endpoints.control} does not answer. See its log and the operator's.`,
    );
  const { devices, warnings, fault } = link.report;
  if (fault) return notReady(fault.reason, fault.message);
  const broken = devices.flatMap(({ id, problem }) => (problem ? [`${id}: ${problem}`] : []));
  if (broken.length === devices.length) return notReady("DevicesFailed", broken.join(" "));
  const troubles = [...broken, ...warnings].join(" ");
  const ready = { type: "Ready", holds: true, reason: "AgentReady", message: `The agent answers. ${troubles}`.trim() };
  return troubles ? [ready, { type: "Degraded", holds: true, reason: "DeviceUnusable", message: troubles }] : [ready];
}
