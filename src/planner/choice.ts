import { orderBy } from "../api/collections.ts";
import type { Home, PlacementSpec } from "../api/model-placement.ts";
import { arrange, wholeHome } from "./charges.ts";
import type { PlanNode, Survey } from "./fleet.ts";
import type { Footprint, PlanSizing } from "./footprint.ts";
import { freeDevices, isUnmeasured, missingSurveys, speedsOf, toSites } from "./sites.ts";
import { hasOverrides } from "./solver/overrides.ts";
import type { Wishes } from "./solver/problem.ts";
import { solve } from "./solver/solve.ts";
import { unassignedBytes, unpinnedBytes, type Tally } from "./tally.ts";

/** One model in search of one more home. */
export interface Quest {
  spec: Wishes & Pick<PlacementSpec, "residency" | "kvCache">;
  /** Those that it may use. */
  nodes: readonly PlanNode[];
  tally: Tally;
  /** Its other homes. */
  taken: readonly Home[];
  /** Undefined for a node that could not get its files. */
  sizingOn: (node: string) => PlanSizing | undefined;
  hasFilesOn: (node: string) => boolean;
}

export interface Choice {
  home: Home;
  /** The predicted time per token of a home that the solver made. */
  seconds?: number;
  /** Measurements that might change the choice. */
  surveys: Survey[];
}

/** Devices this much slower than the fastest that fits are used only when that one is full. */
const SLOW = 0.75;

export const chooseHome = (quest: Quest): Choice | undefined =>
  (hasOverrides(quest.spec) ? undefined : chooseDevice(quest)) ?? chooseSplit(quest);

/** The best device that holds all of it. */
export function chooseDevice({ spec, nodes, tally, taken, sizingOn, hasFilesOn }: Quest): Choice | undefined {
  const options = nodes.flatMap((node) => {
    const footprint = sizingOn(node.name)?.footprint;
    if (!footprint) return [];
    return freeDevices(node, taken)
      .map((device) => ({ node, device, home: wholeHome(footprint, node.name, device.id) }))
      .filter(({ home }) => tally.hasRoom(home) && (!spec.mlock || canLock(footprint, home, node)))
      .map((option) => ({ ...option, load: tally.loadWith(option.home) }));
  });
  const speedOf = speedsOf(nodes);
  const fastest = options.reduce((most, { device }) => Math.max(most, speedOf(device)), 0);
  const [best] = options.sort(
    orderBy(
      ({ device }) => device.kind === "Cpu",
      ({ home }) => spec.residency === "Pinned" && tally.wouldCrowdOut(home),
      ({ node }) => taken.some(({ head }) => head === node.name),
      ({ node }) => !hasFilesOn(node.name),
      ({ device, load }) => load > 1 || speedOf(device) < SLOW * fastest,
      ({ load }) => load,
      ({ node }) => node.name,
    ),
  );
  // Only unlike GPUs are worth a wait, and one of each name tells enough.
  const gpus = options.filter(({ device }) => device.kind === "Gpu");
  const known = new Set(gpus.filter(({ device }) => !isUnmeasured(device)).map(({ device }) => device.name));
  const samples = new Map(gpus.toReversed().map(({ device, node }) => [device.name, node.name]));
  const unknown = samples.size > 1 ? [...samples].filter(([name]) => !known.has(name)) : [];
  return best && { home: best.home, surveys: unknown.map(([, node]) => ({ node, peers: [] })) };
}

export const canLock = (footprint: Footprint, home: Home, { ram }: PlanNode): boolean =>
  arrange(footprint, home).mappedBytes <= (ram?.lockableBytes ?? Infinity);

function chooseSplit(quest: Quest): Choice | undefined {
  const { spec, nodes, sizingOn, hasFilesOn } = quest;
  const sized = nodes.filter(({ name }) => sizingOn(name));
  const footprint = sizingOn((sized.find(({ name }) => hasFilesOn(name)) ?? sized[0])?.name ?? "")?.footprint;
  if (!footprint) return undefined;
  const mayHead = (node: string): boolean => isSameModel(sizingOn(node)?.footprint, footprint);
  const anywhere = solve(footprint, toSites(quest, mayHead, unpinnedBytes), spec);
  if (!anywhere) return undefined;

  // Room that no other model has is worth a slower split, but not a further node, or weights in RAM.
  const isContested = quest.tally.loadWith(arrange(footprint, anywhere.arrangement).home) > 1;
  const apart =
    isContested && solve(footprint, toSites(quest, mayHead, unassignedBytes), { ...spec, cpuOffload: "Never" });
  const { arrangement, seconds, shortlist, nodes: count } = apart && apart.nodes <= anywhere.nodes ? apart : anywhere;
  const weighed = nodes.filter(({ name }) => shortlist.includes(name));
  return {
    home: arrange(sizingOn(arrangement.head)?.footprint ?? footprint, arrangement).home,
    seconds,
    surveys: missingSurveys(weighed, (node) => count > 1 && mayHead(node)),
  };
}

/** Nodes may have different files at one path. */
const isSameModel = (one: Footprint | undefined, other: Footprint): boolean =>
  one === other ||
  (one?.units.length === other.units.length &&
    one.extras.length === other.extras.length &&
    one.units.every(({ weightsBytes }, index) => weightsBytes === other.units[index]?.weightsBytes));
