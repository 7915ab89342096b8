import { orderBy } from "../api/collections.ts";
import { homeKey, needsLocalFiles, nodesOf, type Home, type PlacementSpec } from "../api/model-placement.ts";
import { chooseHome, type Quest } from "./choice.ts";
import { accepts, type ModelPlan, type PlanModel, type PlanNode, type Survey } from "./fleet.ts";
import type { PlanSizing } from "./footprint.ts";
import { isStranded, renew, reunite } from "./keeping.ts";
import { explainShortfall } from "./shortfall.ts";
import { Tally } from "./tally.ts";

/**
 * Gives each model its homes. On-demand models may oversubscribe a device, but each must fit beside the pinned ones.
 * A home that still works stays, unless it is a split that is no longer needed. `planMoves` alone moves one for its load.
 */
export function planHomes(fleet: readonly PlanNode[], models: readonly PlanModel[]): Map<string, ModelPlan> {
  const nodes = fleet.toSorted(orderBy(({ name }) => name));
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

  for (const { key, homes } of withResidency("Suspended")) plans.set(key, { homes, inspectors: [], surveys: [] });
  for (const { homes } of withResidency("OnDemand")) for (const home of homes) tally.expectOnDemand(home);
  for (const group of [withResidency("Pinned"), withResidency("OnDemand")]) {
    // Only once all are kept is it known whether a split is still needed.
    const kept = group.map((model) => ({ model, quest: keepHomes(model, tally) }));
    const settled = kept.map(({ model, quest }) => ({ model, homes: reuniteHomes(quest) }));
    for (const { model, homes } of settled) plans.set(model.key, addHomes(model, homes, nodes, tally));
  }
  return plans;
}

const hasFailedOn = ({ findings }: PlanModel, node: string): boolean => "problem" in (findings.get(node) ?? {});

function questOf({ spec, findings }: PlanModel, nodes: readonly PlanNode[], taken: Home[], tally: Tally): Quest {
  const found = (node: string): { sizing: PlanSizing; hasFiles: boolean } | undefined => {
    const finding = findings.get(node);
    return finding && "sizing" in finding ? finding : undefined;
  };
  // A local file may differ from node to node. A download is the same everywhere.
  const common = needsLocalFiles(spec) ? undefined : [...findings.keys()].sort().map(found).find(Boolean);
  return {
    spec,
    nodes,
    tally,
    taken,
    sizingOn: (node) => (findings.has(node) ? found(node) : common)?.sizing,
    hasFilesOn: (node) => found(node)?.hasFiles ?? false,
  };
}

/** Its quest among the nodes that have sized it, with the homes that it keeps as those taken. */
function keepHomes(model: PlanModel, tally: Tally): Quest {
  const { spec, findings } = model;
  const kept: Home[] = [];
  const informed = [...findings.keys()].flatMap((name) => tally.node(name) ?? []);
  const open = informed.filter((node) => node.link === "Connected" && accepts(node, spec));
  const quest = questOf(model, open, kept, tally);
  for (const current of model.homes) {
    if (kept.length === spec.replicas || hasFailedOn(model, current.head)) continue;
    const home = renew(current, spec, quest);
    if (!home) continue;
    tally.add(home, spec.residency === "Pinned", quest.hasFilesOn(home.head));
    const restSeconds = model.restSeconds?.get(homeKey(home));
    if (spec.residency === "OnDemand" && restSeconds !== undefined) tally.noteUse(model.key, home, restSeconds);
    kept.push(home);
  }
  return quest;
}

function reuniteHomes(quest: Quest): Home[] {
  const homes = [...quest.taken];
  for (const [index, home] of homes.entries())
    homes[index] = reunite(home, { ...quest, taken: homes.toSpliced(index, 1) });
  return homes;
}

function addHomes(model: PlanModel, kept: Home[], nodes: readonly PlanNode[], tally: Tally): ModelPlan {
  const { spec, findings } = model;
  // What nodes have found stays known until the chosen ones have answered, or one that failed would be chosen again.
  const complete = (homes: Home[]): ModelPlan => {
    const isConfirmed = homes.every(({ head }) => findings.has(head));
    return { homes, inspectors: isConfirmed ? [] : [...findings.keys()].sort(), surveys: [] };
  };
  if (kept.length === spec.replicas) return complete(kept);

  const eligible = nodes.filter((node) => accepts(node, spec));
  const open = eligible.filter(({ link }) => link === "Connected");
  const inspectors = (needsLocalFiles(spec) ? open : chooseReaders(open, model)).map(({ name }) => name);
  const homes = [...kept];
  // A node that is lost tells nothing of its traffic.
  const isDisplaced =
    spec.residency === "OnDemand" &&
    model.homes.some((home) => model.restSeconds?.has(homeKey(home)) || isStranded(home, tally));
  const quest = { ...questOf(model, open, homes, tally), isDisplaced };
  // Choosing before every node has answered would favour the quickest, not the best.
  const unheard = inspectors.filter((name) => !findings.has(name));
  let surveys: Survey[] = [];
  while (unheard.length === 0 && homes.length < spec.replicas) {
    const choice = chooseHome(quest);
    surveys = choice?.surveys ?? [];
    if (!choice || surveys.length > 0) break;
    tally.add(choice.home, spec.residency === "Pinned", quest.hasFilesOn(choice.home.head));
    if (isDisplaced) tally.noteUse(model.key, choice.home, 0);
    homes.push(choice.home);
  }
  if (homes.length === spec.replicas) return complete(homes);

  const stranded = model.homes.filter(
    (home) => isStranded(home, tally) && nodesOf(home).every((node) => eligible.some(({ name }) => name === node)),
  );
  const problems = inspectors.flatMap((name) => {
    const finding = findings.get(name);
    return finding && "problem" in finding ? [finding.problem] : [];
  });
  return {
    homes: [...homes, ...stranded].slice(0, spec.replicas),
    inspectors,
    surveys: [...surveys, ...brokenLinks(open)],
    shortfall: explainShortfall({ spec, quest, nodes, eligible, unheard, surveys, problems }),
  };
}

/** A link that failed is tried again for as long as a model lacks a home. */
const brokenLinks = (nodes: readonly PlanNode[]): Survey[] =>
  nodes
    .map(({ name, links }) => ({ node: name, peers: links.filter(({ problem }) => problem).map(({ node }) => node) }))
    .filter(({ peers }) => peers.length > 0);

/** One node reads a remote header for all. If it fails, the next tries too, since nodes' networks differ. */
function chooseReaders(open: readonly PlanNode[], model: PlanModel): PlanNode[] {
  const hasFailed = ({ name }: PlanNode): boolean => hasFailedOn(model, name);
  // One that has run the model knows more than its header, so none that has answered is let go.
  const readers = open.filter((node) => model.findings.has(node.name) && !hasFailed(node));
  const failed = open.filter(hasFailed);
  if (readers.length > 0) return [...failed, ...readers];
  return [...failed, ...open.filter((node) => !hasFailed(node))].slice(0, Math.min(failed.length + 1, 3));
}
