import { orderBy } from "../api/collections.ts";
import type { PlacementSpec } from "../api/model-placement.ts";
import type { NotReady } from "../api/readiness.ts";
import { formatList } from "../api/units.ts";
import { chooseHome, type Quest } from "./choice.ts";
import type { PlanNode, Survey } from "./fleet.ts";
import { explainMisfit } from "./misfit.ts";

/** How far the search for a model's homes got. */
interface Search {
  spec: PlacementSpec;
  quest: Quest;
  nodes: readonly PlanNode[];
  eligible: readonly PlanNode[];
  unheard: readonly string[];
  surveys: readonly Survey[];
  problems: readonly NotReady[];
}

export function explainShortfall(search: Search): NotReady {
  const { spec, quest, nodes, eligible, unheard, surveys, problems } = search;
  if (nodes.length === 0) return { reason: "NoNode", message: "There is no GpuNode yet. Start an agent." };
  if (eligible.length === 0) {
    const message = nodes.every(({ cordoned }) => cordoned)
      ? "Every node is cordoned. Set spec.cordoned to false on a GpuNode."
      : `No node that is not cordoned has the labels ${JSON.stringify(spec.nodeSelector)}. Label a GpuNode, or change spec.nodeSelector.`;
    return { reason: "NoNode", message };
  }
  if (unheard.length > 0) return { reason: "Preparing", message: `Reading its header on ${formatList(unheard)}.` };
  if (surveys.length > 0) {
    const surveyed = formatList(surveys.map(({ node }) => node));
    return { reason: "Preparing", message: `Measuring the speed of ${surveyed}. This happens once.` };
  }
  if (quest.taken.length > 0) {
    const message = `Only ${quest.taken.length} of ${spec.replicas} replicas have a device with room.`;
    return { reason: "NoNode", message };
  }

  const absent = eligible.filter(({ link }) => link !== "Connected");
  const misfit = brokenDevice(quest) ?? explainMisfit(quest, absent);
  if (misfit) return { reason: "reason" in misfit ? misfit.reason : "DoesNotFit", message: misfit.message };

  // A file that is damaged on one node says more than its absence from the others.
  const [problem] = problems.toSorted(orderBy(({ reason }) => reason === "SourceNotFound"));
  const names = formatList(eligible.map(({ name }) => name));
  if (!problem && eligible.some(({ link }) => link === "Awaited")) {
    return { reason: "Preparing", message: `Waiting for the agent of ${names}.` };
  }
  return problem ?? { reason: "NodeUnreachable", message: `No agent with a working device answers on ${names}.` };
}

/** The device whose fault alone keeps the model from a home. */
function brokenDevice(quest: Quest): NotReady | undefined {
  const broken = quest.nodes.flatMap(({ name, devices }) =>
    devices.flatMap(({ id, problem }) => (problem === undefined ? [] : [{ node: name, device: id, problem }])),
  );
  if (broken.length === 0) return undefined;
  const nodes = quest.nodes.map((node) => ({
    ...node,
    devices: node.devices.map((device) => ({ ...device, problem: undefined })),
  }));
  const shards = chooseHome({ ...quest, nodes })?.home.shards ?? [];
  const culprit = broken.find(({ node, device }) =>
    shards.some((shard) => shard.node === node && shard.device === device),
  );
  return (
    culprit && {
      reason: "DeviceFailed",
      message: `${culprit.node}/${culprit.device} cannot be used: ${culprit.problem}`,
    }
  );
}
