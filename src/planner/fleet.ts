import type { GpuNode, NodeDevice, NodeLink, NodeRam, NodeStatus } from "../api/gpu-node.ts";
import type { Home, PlacementSpec } from "../api/model-placement.ts";
import type { NotReady } from "../api/readiness.ts";
import type { PlanSizing } from "./footprint.ts";

export interface PlanDevice extends Omit<NodeDevice, "totalBytes"> {
  /** Set while it cannot be read. It then gets no new homes. */
  problem?: string;
  /** Why its speed could not be measured. */
  speedProblem?: string;
}

export interface PlanNode {
  name: string;
  labels: Record<string, string>;
  cordoned: boolean;
  /** An Awaited node keeps its homes and gets no new ones. A Lost one keeps them only for want of better. */
  link: "Connected" | "Awaited" | "Lost";
  devices: PlanDevice[];
  /** Absent until its agent has reported. */
  ram?: NodeRam;
  engine?: NodeStatus["engines"][number];
  links: NodeLink[];
  /** An agent outside the cluster may call no other. */
  isGuest: boolean;
  /** Its agent is too old to report traffic, so its devices may be busy though they look idle. */
  hidesTraffic?: boolean;
}

/** What a node found when it read the model's source. */
export type Finding = { sizing: PlanSizing; hasFiles: boolean } | { problem: NotReady };

export interface PlanModel {
  key: string;
  spec: PlacementSpec;
  /** Sorts older models first. */
  seniority: string;
  homes: Home[];
  /** By node, for the spec as it is now. */
  findings: ReadonlyMap<string, Finding>;
  /** How long each home goes without a request, by its key. One that has had none of late is absent. */
  restSeconds?: ReadonlyMap<string, number>;
}

/** A node that should measure its devices, and its links to others. */
export interface Survey {
  node: string;
  peers: string[];
}

export interface ModelPlan {
  homes: Home[];
  /** Nodes that should read the source, so that a later plan can use them. */
  inspectors: string[];
  surveys: Survey[];
  /** Why it has fewer homes than replicas. */
  shortfall?: NotReady;
}

type Hardware = Partial<Pick<PlanNode, "devices" | "ram" | "links"> & Pick<NodeStatus, "engines">>;

/** `hardware` is its agent's last report, or else its status. */
export const toPlanNode = (
  { metadata, spec }: GpuNode,
  link: PlanNode["link"],
  { devices = [], ram, engines = [], links = [] }: Hardware = {},
  inheritedLabels: PlanNode["labels"] = {},
): PlanNode => ({
  name: metadata.name,
  labels: { ...inheritedLabels, ...metadata.labels },
  cordoned: spec.cordoned,
  link,
  devices,
  ram,
  engine: engines[0],
  links,
  isGuest: spec.membership !== undefined,
});

export const accepts = (node: PlanNode, { nodeSelector = {} }: Pick<PlacementSpec, "nodeSelector">): boolean =>
  !node.cordoned && Object.entries(nodeSelector).every(([label, value]) => node.labels[label] === value);

/** Why one node cannot serve shards to the other, even when both are up. */
export function whyNotWorker(head: PlanNode, worker: PlanNode): string | undefined {
  const lacking = [head, worker].find(({ engine }) => !engine?.splitsOverNodes);
  if (lacking) return `the llama.cpp of ${lacking.name} has no RPC backend or no ggml-rpc-server`;
  if (head.isGuest) return `${head.name} is outside the cluster, and so cannot head a split over nodes`;
  const [ours, theirs] = [head.engine?.version ?? "", worker.engine?.version ?? ""];
  if (ours !== theirs) return `${worker.name} has llama.cpp ${theirs}, and ${head.name} has ${ours}`;
  const problem = head.links.find(({ node }) => node === worker.name)?.problem;
  return problem && `${head.name} cannot reach ${worker.name}: ${problem}`;
}
