import { groupBy, orderBy } from "../api/collections.ts";
import type { GpuNode } from "../api/gpu-node.ts";
import { homesOf, type ModelPlacement } from "../api/model-placement.ts";
import { indexNames, type NameIndex } from "../api/names.ts";
import { asNotReady, isUnderWay } from "../api/readiness.ts";
import { seniorityOf } from "../api/resource.ts";
import type { Finding, ModelPlan, PlanModel, PlanNode } from "../planner/fleet.ts";
import { planHomes } from "../planner/homes.ts";
import type { ModelReport } from "../rpc/generated/berth.ts";
import type { LinkView } from "./cluster.ts";

export interface PlacementPlan extends ModelPlan {
  /** The object that this was decided for. */
  placement: ModelPlacement;
  /** What each node says of its present generation. */
  reports: Map<string, ModelReport>;
}

export interface ClusterPlan {
  /** By uid. */
  placements: Map<string, PlacementPlan>;
  /** The models that each node must know of. */
  byNode: Map<string, PlacementPlan[]>;
  names: NameIndex;
}

export interface ClusterSnapshot {
  placements: readonly ModelPlacement[];
  nodes: readonly GpuNode[];
  links: ReadonlyMap<string, LinkView>;
  /** The labels of the Node of that name. */
  labelsOf: (node: string) => Record<string, string> | undefined;
}

/** `previous` stands in for `status.homes` where it has decided something that may not have been written yet. */
export function planCluster(snapshot: ClusterSnapshot, previous?: ClusterPlan): ClusterPlan {
  const { placements, nodes, links, labelsOf } = snapshot;
  const reported = [...links].flatMap(([node, link]) =>
    (link.report?.models ?? []).map((report) => ({ node, report })),
  );
  const reportsByUid = groupBy(reported, ({ report }) => report.uid);
  const inputs = placements.map((placement) => {
    const { uid, generation } = placement.metadata;
    const current = (reportsByUid.get(uid) ?? []).filter(({ report }) => report.generation === generation);
    const reports = new Map(current.map(({ node, report }) => [node, report]));
    const model: PlanModel = {
      key: uid,
      spec: placement.spec,
      seniority: seniorityOf(placement),
      homes: previous?.placements.get(uid)?.homes ?? homesOf(placement),
      findings: new Map(
        [...reports].flatMap(([node, report]) => toFinding(report).map((finding) => [node, finding] as const)),
      ),
    };
    return { placement, reports, model };
  });

  const planNodes = nodes
    .map((node) => toPlanNode(node, links.get(node.metadata.name), labelsOf(node.metadata.name)))
    .sort(orderBy(({ name }) => name));
  const decided = planHomes(
    planNodes,
    inputs.map(({ model }) => model),
  );
  const plans = inputs.map(({ placement, reports, model }): PlacementPlan => ({
    homes: [],
    inspectors: [],
    ...decided.get(model.key),
    placement,
    reports,
  }));
  const assignments = plans.flatMap((plan) => {
    const heads = [...plan.homes, ...homesOf(plan.placement)].map(({ head }) => head);
    return [...new Set([...heads, ...plan.inspectors])].map((node) => ({ node, plan }));
  });
  return {
    placements: new Map(plans.map((plan) => [plan.placement.metadata.uid, plan])),
    byNode: new Map(
      [...groupBy(assignments, ({ node }) => node)].map(([node, members]) => [node, members.map(({ plan }) => plan)]),
    ),
    names: indexNames(placements),
  };
}

function toPlanNode(
  { metadata, spec, status }: GpuNode,
  link: LinkView | undefined,
  inherited: PlanNode["labels"] | undefined,
): PlanNode {
  return {
    name: metadata.name,
    labels: { ...inherited, ...metadata.labels },
    cordoned: spec.cordoned,
    link: link?.state ?? (status?.endpoints ? "Awaited" : "Lost"),
    devices: link?.report?.devices ?? status?.devices ?? [],
  };
}

function toFinding({ sizing, notReady }: ModelReport): Finding[] {
  if (sizing?.onCpu && sizing.onGpu) {
    return [
      { sizing: { layers: sizing.layers, memory: { Cpu: sizing.onCpu, Gpu: sizing.onGpu } }, hasFiles: !notReady },
    ];
  }
  const problem = notReady && asNotReady(notReady);
  return problem && !isUnderWay(problem) ? [{ problem }] : [];
}
