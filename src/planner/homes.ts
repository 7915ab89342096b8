import { orderBy } from "../api/collections.ts";
import type { Home, PlacementSpec } from "../api/model-placement.ts";
import { isLocal } from "../api/source.ts";
import type { ModelPlan, PlanModel, PlanNode, PlanSizing } from "./fleet.ts";
import { explainShortfall } from "./shortfall.ts";
import { Tally, type Spot } from "./tally.ts";

/**
 * Gives each model its homes. On-demand models may oversubscribe a device, but each must fit beside the pinned ones.
 * A home that still works is never moved.
 */
export function planHomes(nodes: readonly PlanNode[], models: readonly PlanModel[]): Map<string, ModelPlan> {
  const tally = new Tally(nodes);
  const plans = new Map<string, ModelPlan>();
  const ordered = models.toSorted(
    orderBy(
      ({ spec }) => -spec.priority,
      ({ seniority }) => seniority,
    ),
  );
  const withResidency = (residency: PlacementSpec["residency"]): PlanModel[] =>
    ordered.filter(({ spec }) => spec.residency === residency);

  for (const { key, homes } of withResidency("Suspended")) plans.set(key, { homes, inspectors: [] });
  for (const { homes } of withResidency("OnDemand")) for (const home of homes) tally.expectOnDemand(home);
  for (const group of [withResidency("Pinned"), withResidency("OnDemand")]) {
    const kept = group.map((model) => ({ model, homes: keepHomes(model, tally) }));
    for (const { model, homes } of kept) plans.set(model.key, addHomes(model, homes, nodes, tally));
  }
  return plans;
}

const accepts = (node: PlanNode, { spec }: PlanModel): boolean =>
  !node.cordoned && Object.entries(spec.nodeSelector ?? {}).every(([label, value]) => node.labels[label] === value);

/** A local file may differ from node to node. A download is the same everywhere. */
function sizingOn({ spec, findings }: PlanModel, node: string): PlanSizing | undefined {
  const own = findings.get(node);
  const relevant = own || isLocal(spec.source) ? [own] : [...findings.values()];
  return relevant.find((finding) => finding !== undefined && "sizing" in finding)?.sizing;
}

function hasFilesOn({ findings }: PlanModel, node: string): boolean {
  const finding = findings.get(node);
  return finding !== undefined && "hasFiles" in finding && finding.hasFiles;
}

const hasFailedOn = ({ findings }: PlanModel, node: string): boolean => "problem" in (findings.get(node) ?? {});

const homeOn = ({ node, device }: Spot, { layers, memory }: PlanSizing): Home => ({
  head: node.name,
  shards: [{ node: node.name, device: device.id, layers, bytes: memory[device.kind].totalBytes }],
});

function keepHomes(model: PlanModel, tally: Tally): Home[] {
  const kept: Home[] = [];
  for (const current of model.homes) {
    const spot = tally.spotOf(current);
    if (!spot || kept.length === model.spec.replicas || !accepts(spot.node, model) || spot.node.link === "Lost")
      continue;
    if (hasFailedOn(model, spot.node.name)) continue;

    // Until its node has sized the new spec, a home stands as it is.
    const sizing = sizingOn(model, spot.node.name);
    const home = sizing ? homeOn(spot, sizing) : current;
    const isPinned = model.spec.residency === "Pinned";
    if (sizing && !(isPinned ? tally.hasRoom(home) : tally.hasRoomForNow(home))) continue;
    tally.add(home, isPinned, hasFilesOn(model, home.head));
    kept.push(home);
  }
  return kept;
}

function addHomes(model: PlanModel, kept: Home[], nodes: readonly PlanNode[], tally: Tally): ModelPlan {
  const { spec, findings } = model;
  // Nodes that failed stay asked until the chosen ones have answered, or they would be forgotten and chosen again.
  const complete = (homes: Home[]): ModelPlan => {
    const isConfirmed = homes.every(({ head }) => findings.has(head));
    return { homes, inspectors: isConfirmed ? [] : [...findings.keys()].filter((node) => hasFailedOn(model, node)) };
  };
  if (kept.length === spec.replicas) return complete(kept);

  const eligible = nodes.filter((node) => accepts(node, model));
  const open = eligible.filter(({ link }) => link === "Connected");
  const inspectors = (isLocal(spec.source) ? open : chooseReader(open, model)).map(({ name }) => name);
  const homes = [...kept];
  // Choosing before every node has answered would favour the quickest, not the best.
  const unheard = inspectors.filter((name) => !findings.has(name));
  while (unheard.length === 0 && homes.length < spec.replicas) {
    const home = bestHome(model, homes, open, tally);
    if (!home) break;
    tally.add(home, spec.residency === "Pinned", hasFilesOn(model, home.head));
    homes.push(home);
  }
  if (homes.length === spec.replicas) return complete(homes);

  const stranded = model.homes.filter((home) =>
    eligible.some(({ name, link }) => name === home.head && link === "Lost"),
  );
  const sizings = open.flatMap((node) => {
    const sizing = sizingOn(model, node.name);
    return sizing ? [{ node, sizing }] : [];
  });
  const problems = inspectors.flatMap((name) => {
    const finding = findings.get(name);
    return finding && "problem" in finding ? [finding.problem] : [];
  });
  return {
    homes: [...homes, ...stranded].slice(0, spec.replicas),
    inspectors,
    shortfall: explainShortfall({ spec, homes, nodes, eligible, unheard, problems, sizings, tally }),
  };
}

/** One node reads a remote header for all. If it fails, the next tries too, since nodes' networks differ. */
function chooseReader(open: readonly PlanNode[], model: PlanModel): PlanNode[] {
  const hasFailed = ({ name }: PlanNode): boolean => hasFailedOn(model, name);
  const reader = open.find((node) => model.findings.has(node.name) && !hasFailed(node));
  const failed = open.filter(hasFailed);
  if (reader) return [...failed, reader];
  return [...failed, ...open.filter((node) => !hasFailed(node))].slice(0, Math.min(failed.length + 1, 3));
}

function bestHome(model: PlanModel, taken: readonly Home[], open: readonly PlanNode[], tally: Tally): Home | undefined {
  const takenDevices = new Set(taken.map((home) => tally.spotOf(home)?.device));
  const options = open.flatMap((node) => {
    const sizing = sizingOn(model, node.name);
    const devices = node.devices.filter((device) => !takenDevices.has(device) && device.problem === undefined);
    return sizing ? devices.map((device) => ({ node, device, home: homeOn({ node, device }, sizing) })) : [];
  });
  const preference = orderBy<(typeof options)[number]>(
    ({ device }) => device.kind === "Cpu",
    ({ home }) => model.spec.residency === "Pinned" && tally.wouldCrowdOut(home),
    ({ node }) => taken.some(({ head }) => head === node.name),
    ({ node }) => !hasFilesOn(model, node.name),
    ({ home }) => tally.loadWith(home),
    ({ node }) => node.name,
  );
  return options.filter(({ home }) => tally.hasRoom(home)).sort(preference)[0]?.home;
}
