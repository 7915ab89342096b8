import { groupBy, orderBy } from "../api/collections.ts";
import type { GpuNode } from "../api/gpu-node.ts";
import { homesOf, nodesOf, type ModelPlacement } from "../api/model-placement.ts";
import { indexNames, type NameIndex } from "../api/names.ts";
import { asNotReady, isUnderWay } from "../api/readiness.ts";
import { seniorityOf } from "../api/resource.ts";
import {
  toPlanNode,
  type Finding,
  type ModelPlan,
  type PlanModel,
  type PlanNode,
  type Survey,
} from "../planner/fleet.ts";
import { planHomes } from "../planner/homes.ts";
import type { ModelReport } from "../rpc/generated/berth.ts";
import { sizingFrom } from "../rpc/sizing.ts";
import type { LinkView } from "./cluster.ts";

export interface PlacementPlan extends ModelPlan {
  /** The object that this was decided for. */
  placement: ModelPlacement;
  /** What each node says of its present generation. */
  reports: Map<string, ModelReport>;
  findings: PlanModel["findings"];
}

export interface ClusterPlan {
  /** By uid. */
  placements: Map<string, PlacementPlan>;
  /** The models that each node must know of. */
  byNode: Map<string, PlacementPlan[]>;
  /** The splits that each node has shards of, and does not head. */
  byWorker: Map<string, PlacementPlan[]>;
  surveys: Map<string, Survey[]>;
  nodes: Map<string, PlanNode>;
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
        [...reports].flatMap(([node, report]) =>
          toFinding(report, placement).map((finding) => [node, finding] as const),
        ),
      ),
    };
    return { placement, reports, model };
  });

  const planNodes = nodes
    .map((node) => {
      const link = links.get(node.metadata.name);
      const state = link?.state ?? (node.status?.endpoints ? "Awaited" : "Lost");
      const hardware = link?.report ?? node.status;
      const current = hardware?.links?.filter(
        ({ node: peer, problem }) => !problem || !links.get(peer)?.hasJustReturned,
      );
      return toPlanNode(node, state, { ...hardware, links: current }, labelsOf(node.metadata.name));
    })
    .sort(orderBy(({ name }) => name));
  const decided = planHomes(
    planNodes,
    inputs.map(({ model }) => model),
  );
  const plans = inputs.map(({ placement, reports, model }): PlacementPlan => ({
    homes: [],
    inspectors: [],
    surveys: [],
    ...decided.get(model.key),
    placement,
    reports,
    findings: model.findings,
  }));
  const byNodes = (nodesFor: (plan: PlacementPlan) => string[]): Map<string, PlacementPlan[]> => {
    const assignments = plans.flatMap((plan) => [...new Set(nodesFor(plan))].map((node) => ({ node, plan })));
    const groups = [...groupBy(assignments, ({ node }) => node)];
    return new Map(groups.map(([node, members]) => [node, members.map(({ plan }) => plan)]));
  };
  return {
    placements: new Map(plans.map((plan) => [plan.placement.metadata.uid, plan])),
    byNode: byNodes(({ homes, placement, inspectors }) => [
      ...[...homes, ...homesOf(placement)].map(({ head }) => head),
      ...inspectors,
    ]),
    byWorker: byNodes(({ placement }) =>
      homesOf(placement).flatMap((home) => nodesOf(home).filter((node) => node !== home.head)),
    ),
    surveys: groupBy(
      plans.flatMap(({ surveys }) => surveys),
      ({ node }) => node,
    ),
    nodes: new Map(planNodes.map((node) => [node.name, node])),
    names: indexNames(placements),
  };
}

/** A report stands until its agent sends the next, while every change anywhere leads to a plan. */
const findingsByReport = new WeakMap<ModelReport, Finding[]>();

/** The report must be of the placement's present generation. */
function toFinding(report: ModelReport, { spec }: ModelPlacement): Finding[] {
  const known = findingsByReport.get(report);
  if (known) return known;
  const [sizing, problem] = [sizingFrom(report.sizing, spec), report.notReady && asNotReady(report.notReady)];
  const found = sizing ? [{ sizing, hasFiles: !problem }] : problem && !isUnderWay(problem) ? [{ problem }] : [];
  findingsByReport.set(report, found);
  return found;
}
