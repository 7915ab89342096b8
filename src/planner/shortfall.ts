import { orderBy } from "../api/collections.ts";
import type { Home, Memory, PlacementSpec } from "../api/model-placement.ts";
import type { NotReady } from "../api/readiness.ts";
import { formatBytes, formatList } from "../api/units.ts";
import type { PlanNode, PlanSizing } from "./fleet.ts";
import type { Tally } from "./tally.ts";

/** How far the search for a model's homes got. */
interface Search {
  spec: PlacementSpec;
  homes: readonly Home[];
  nodes: readonly PlanNode[];
  eligible: readonly PlanNode[];
  unheard: readonly string[];
  problems: readonly NotReady[];
  sizings: readonly { node: PlanNode; sizing: PlanSizing }[];
  tally: Tally;
}

export function explainShortfall(search: Search): NotReady {
  const { spec, homes, nodes, eligible, unheard, problems, sizings, tally } = search;
  if (nodes.length === 0) return { reason: "NoNode", message: "There is no GpuNode yet. Start an agent." };
  if (eligible.length === 0) {
    const message = nodes.every(({ cordoned }) => cordoned)
      ? "Every node is cordoned. Set spec.cordoned to false on a GpuNode."
      : `No node that is not cordoned has the labels ${JSON.stringify(spec.nodeSelector)}. Label a GpuNode, or change spec.nodeSelector.`;
    return { reason: "NoNode", message };
  }
  if (unheard.length > 0) return { reason: "Preparing", message: `Reading its header on ${formatList(unheard)}.` };
  if (homes.length > 0) {
    return { reason: "NoNode", message: `Only ${homes.length} of ${spec.replicas} replicas have a device with room.` };
  }

  const [nearest] = sizings
    .flatMap(({ node, sizing }) =>
      node.devices.map((device) => {
        const pinnedBytes = tally.pinnedBytesOn({ node, device });
        const availableBytes = device.allocatableBytes - pinnedBytes;
        return {
          where: `${node.name}/${device.id}`,
          memory: sizing.memory[device.kind],
          pinnedBytes,
          availableBytes,
          problem: device.problem,
        };
      }),
    )
    .sort(orderBy(({ memory, availableBytes }) => memory.totalBytes - availableBytes));
  if (nearest?.problem)
    return { reason: "DeviceFailed", message: `${nearest.where} cannot be used: ${nearest.problem}` };
  if (nearest) return { reason: "DoesNotFit", message: describeMisfit(nearest) };

  // A file that is damaged on one node says more than its absence from the others.
  const [problem] = problems.toSorted(orderBy(({ reason }) => reason === "SourceNotFound"));
  const names = formatList(eligible.map(({ name }) => name));
  if (!problem && eligible.some(({ link }) => link === "Awaited")) {
    return { reason: "Preparing", message: `Waiting for the agent of ${names}.` };
  }
  return problem ?? { reason: "NodeUnreachable", message: `No agent with a working device answers on ${names}.` };
}

function describeMisfit(misfit: {
  where: string;
  memory: Memory;
  pinnedBytes: number;
  availableBytes: number;
}): string {
  const { where, memory, pinnedBytes, availableBytes } = misfit;
  const parts = `${formatBytes(memory.weightsBytes)} weights, ${formatBytes(memory.kvBytes)} KV cache, ${formatBytes(memory.computeBytes)} compute`;
  const fixes = [
    ...(memory.weightsBytes < availableBytes ? ["lower contextLength", "set kvCache to q8_0"] : []),
    ...(pinnedBytes > 0 ? ["unpin a model"] : []),
    "choose a smaller quantisation",
  ];
  return (
    `It needs an estimated ${formatBytes(memory.totalBytes)} (${parts}), and the most available is ` +
    `${formatBytes(Math.max(0, availableBytes))} on ${where}` +
    (pinnedBytes > 0 ? `, beside ${formatBytes(pinnedBytes)} of pinned models` : "") +
    `. To make it fit: ${fixes.join(", or ")}.`
  );
}
