import { groupBy, orderBy } from "../api/collections.ts";
import type { GpuNode } from "../api/gpu-node.ts";
import type { GpuTask } from "../api/gpu-task.ts";
import {
  heldHomes,
  homeKey,
  homesOf,
  isMoving,
  nodesOf,
  spotOf,
  type Home,
  type ModelPlacement,
  type Move,
} from "../api/model-placement.ts";
import { indexNames, type NameIndex } from "../api/names.ts";
import { asNotReady, isUnderWay } from "../api/readiness.ts";
import { keyOf, seniorityOf } from "../api/resource.ts";
import {
  toPlanNode,
  type Finding,
  type ModelPlan,
  type PlanModel,
  type PlanNode,
  type Survey,
} from "../planner/fleet.ts";
import { planHomes } from "../planner/homes.ts";
import { planMoves, type Thrash } from "../planner/moves.ts";
import type { PoolModel } from "../planner/pool.ts";
import type { ModelReport } from "../rpc/generated/berth.ts";
import { sizingFrom } from "../rpc/sizing.ts";
import type { LinkView } from "./cluster.ts";
import { homesBeingUnloaded } from "./task-targets.ts";

export interface PlacementPlan extends ModelPlan, Pick<PoolModel, "askedAt" | "unloaded"> {
  /** The object that this was decided for. */
  placement: ModelPlacement;
  /** What each node says of its present generation. */
  reports: Map<string, ModelReport>;
  findings: PlanModel["findings"];
  move?: Move;
}

export type LoadOutcome = NonNullable<PoolModel["arrival"]>;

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
  /** Whether a change in traffic alone could change it. */
  heedsTraffic: boolean;
  /** When to plan again even if nothing changes. */
  wakeAt: number;
}

export interface ClusterSnapshot {
  placements: readonly ModelPlacement[];
  nodes: readonly GpuNode[];
  tasks: readonly GpuTask[];
  links: ReadonlyMap<string, LinkView>;
  /** The labels of the Node of that name. */
  labelsOf: (node: string) => Record<string, string> | undefined;
  /** What has come of loading each move's new home, by uid. */
  loads: ReadonlyMap<string, LoadOutcome>;
  /** In milliseconds since 1970. */
  now: number;
}

/** `previous` stands in for the status where it has decided something that may not have been written yet. */
export function planCluster(snapshot: ClusterSnapshot, previous?: ClusterPlan): ClusterPlan {
  const { placements, nodes, tasks, links, labelsOf, loads, now } = snapshot;
  const reported = [...links].flatMap(([node, link]) =>
    (link.report?.models ?? []).map((report) => ({ node, report })),
  );
  const reportsByUid = groupBy(reported, ({ report }) => report.uid);
  const usesByUid = groupBy(
    [...links.values()].flatMap(({ report }) => report?.traffic?.uses ?? []),
    ({ uid }) => uid,
  );
  const unloadsByUid = groupBy(homesBeingUnloaded(tasks, placements), ({ placement }) => placement.metadata.uid);
  const inputs = placements.map((placement) => {
    const { uid, generation } = placement.metadata;
    const current = (reportsByUid.get(uid) ?? []).filter(({ report }) => report.generation === generation);
    const reports = new Map(current.map(({ node, report }) => [node, report]));
    const before = previous?.placements.get(uid);
    const [move, homes] = [before?.move ?? placement.status?.move, before?.homes ?? homesOf(placement)];
    const unloaded = [
      ...(unloadsByUid.get(uid) ?? []).map(({ home }) => home),
      ...homes.filter((home) => before?.unloaded?.has(homeKey(home)) && !isLoaded(home, reports.get(home.head))),
    ];
    const uses = usesByUid.get(uid);
    const model: PoolModel = {
      key: uid,
      name: keyOf(placement.metadata),
      move,
      arrival: move && isMoving(move) ? arrivalOf(move, reports.get(move.to.head), loads.get(uid)) : undefined,
      restSeconds: uses && new Map(uses.map(({ home, restSeconds }) => [home, restSeconds])),
      spec: placement.spec,
      seniority: seniorityOf(placement),
      homes,
      askedAt: before?.askedAt,
      unloaded: new Set(unloaded.map(homeKey)),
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
      const hidesTraffic = link?.report !== undefined && link.report.traffic === undefined;
      return {
        ...toPlanNode(node, state, { ...hardware, links: current }, labelsOf(node.metadata.name)),
        hidesTraffic,
      };
    })
    .sort(orderBy(({ name }) => name));
  const decided = planHomes(
    planNodes,
    inputs.map(({ model }) => model),
  );
  const thrashes = thrashesOf(links);
  const housed = inputs.map(({ model }) => ({ ...model, homes: decided.get(model.key)?.homes ?? [] }));
  const balance = planMoves(planNodes, housed, thrashes, now);
  const plans = inputs.map(({ placement, reports, model: { key, findings, move, unloaded } }): PlacementPlan => {
    const [homed, moved] = [decided.get(key), balance.plans.get(key)];
    const inspectors = [...(homed?.inspectors ?? []), ...(moved?.inspectors ?? [])];
    return { homes: [], surveys: [], move, ...homed, ...moved, inspectors, placement, reports, findings, unloaded };
  });
  const byNodes = (nodesFor: (plan: PlacementPlan) => string[]): Map<string, PlacementPlan[]> => {
    const assignments = plans.flatMap((plan) => [...new Set(nodesFor(plan))].map((node) => ({ node, plan })));
    const groups = [...groupBy(assignments, ({ node }) => node)];
    return new Map(groups.map(([node, members]) => [node, members.map(({ plan }) => plan)]));
  };
  return {
    placements: new Map(plans.map((plan) => [plan.placement.metadata.uid, plan])),
    byNode: byNodes((plan) => [
      ...[plan, plan.placement.status ?? []]
        .flat()
        .flatMap(heldHomes)
        .map(({ head }) => head),
      ...plan.inspectors,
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
    heedsTraffic: thrashes.length > 0 || balance.plans.size > 0,
    wakeAt: balance.wakeAt,
  };
}

const thrashesOf = (links: ClusterSnapshot["links"]): Thrash[] =>
  [...links].flatMap(([node, { state, report }]) =>
    (state === "Connected" ? (report?.traffic?.rivalries ?? []) : []).map(({ device, ...rivalry }) => ({
      ...rivalry,
      spot: spotOf({ node, device }),
    })),
  );

const isLoaded = (home: Home, report: ModelReport | undefined): boolean =>
  report?.homes.some(({ key, phase }) => key === homeKey(home) && ["Loading", "Resident"].includes(phase)) ?? false;

/** The model stays Ready across the switch only if the new home's agent has reported it by then. */
function arrivalOf({ to }: Move, report: ModelReport | undefined, load: LoadOutcome | undefined): LoadOutcome {
  const home = report?.homes.find(({ key }) => key === homeKey(to));
  const notReady = report?.notReady && asNotReady(report.notReady);
  return {
    isLoaded: home !== undefined && (home.phase === "Resident" || load?.isLoaded === true),
    problem: load?.problem ?? (notReady && !isUnderWay(notReady) ? notReady.message : home?.failure),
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
