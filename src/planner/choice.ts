import { groupBy, orderBy } from "../api/collections.ts";
import type { DeviceKind } from "../api/gpu-node.ts";
import type { Home, PlacementSpec } from "../api/model-placement.ts";
import { arrange, onOneDevice, wholeHome } from "./charges.ts";
import type { PlanDevice, PlanNode, Survey } from "./fleet.ts";
import type { Footprint, PlanSizing } from "./footprint.ts";
import { memo } from "./memo.ts";
import { freeDevices, isUnmeasured, missingSurveys, speedsOf, toSites } from "./sites.ts";
import { hasOverrides } from "./solver/overrides.ts";
import type { Wishes } from "./solver/problem.ts";
import { solve, type Solved } from "./solver/solve.ts";
import { unassignedBytes, unpinnedBytes, type Account, type Tally } from "./tally.ts";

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
  /** It has lost a home that was in use, or may have been. */
  isDisplaced?: boolean;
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

/** True only if `chooseHome` would find one. It is much quicker, and may miss a tight fit on many devices. */
export const canHouse = (quest: Quest): boolean =>
  (!hasOverrides(quest.spec) && wholeOptions(quest).length > 0) ||
  solve(
    toSites(quest, () => true, unpinnedBytes),
    quest.spec,
    true,
  ) !== undefined;

interface Option {
  node: PlanNode;
  device: PlanDevice;
  home: Home;
  load: number;
}

/** The devices that hold all of it. */
function wholeOptions({ spec, nodes, tally, taken, sizingOn }: Quest): Option[] {
  const mappedBytes = memo((footprint: Footprint) =>
    memo((kind: DeviceKind) => arrange(footprint, onOneDevice(footprint, kind)).mappedBytes),
  );
  const options = [];
  for (const node of nodes) {
    const footprint = sizingOn(node.name)?.footprint;
    if (!footprint) continue;
    for (const device of freeDevices(node, taken)) {
      const home = wholeHome(footprint, node.name, device.id);
      if (tally.hasRoom(home) && (!spec.mlock || mappedBytes(footprint)(device.kind) <= lockableOn(node)))
        options.push({ node, device, home, load: tally.loadWith(home) });
    }
  }
  return options;
}

/** The best device that holds all of it. */
export function chooseDevice(quest: Quest): Choice | undefined {
  const { spec, nodes, tally, taken, hasFilesOn, isDisplaced = false } = quest;
  const options = wholeOptions(quest);
  if (options.length === 0) return undefined;
  const speedOf = speedsOf(nodes);
  const fastest = options.reduce((most, { device }) => Math.max(most, speedOf(device)), 0);
  const compare = orderBy<Option>(
    ({ device }) => device.kind === "Cpu",
    ({ home }) => spec.residency === "Pinned" && tally.wouldCrowdOut(home),
    ({ node }) => taken.some(({ head }) => head === node.name),
    ({ node }) => !hasFilesOn(node.name),
    ({ home }) => isDisplaced && tally.wouldThrash(home),
    ({ device, load }) => load > 1 || speedOf(device) < SLOW * fastest,
    ({ load }) => load,
    ({ node }) => node.name,
    ({ device }) => device.id,
  );
  const bestOf = (rivals: Option[]): Option => rivals.reduce((best, next) => (compare(next, best) < 0 ? next : best));

  // Only unlike GPUs are worth a wait, and one of each name tells enough.
  const gpus = options.filter(({ device }) => device.kind === "Gpu");
  const kinds = [...groupBy(gpus, ({ device }) => device.name).values()];
  const unknown = kinds.length > 1 ? kinds.filter((alike) => alike.every(({ device }) => isUnmeasured(device))) : [];
  const surveyed = new Set(unknown.map((alike) => bestOf(alike).node.name).sort());
  return { home: bestOf(options).home, surveys: [...surveyed].map((node) => ({ node, peers: [] })) };
}

const lockableOn = ({ ram }: PlanNode): number => ram?.lockableBytes ?? Infinity;

export const canLock = (footprint: Footprint, home: Home, head: PlanNode): boolean =>
  arrange(footprint, home).mappedBytes <= lockableOn(head);

function chooseSplit(quest: Quest): Choice | undefined {
  const { spec, nodes, tally, sizingOn } = quest;
  const solveIn = (roomIn: (account: Account) => number, wishes: Wishes): (Solved & { home: Home }) | undefined => {
    const solved = solve(
      toSites(quest, () => true, roomIn),
      wishes,
    );
    const footprint = solved && sizingOn(solved.arrangement.head)?.footprint;
    return footprint && { ...solved, home: arrange(footprint, solved.arrangement).home };
  };
  const anywhere = solveIn(unpinnedBytes, spec);
  if (!anywhere) return undefined;

  // Room that no other model has is worth a slower split, but not a further node, or weights in RAM.
  const isPinned = spec.residency === "Pinned";
  const isContested = tally.loadWith(anywhere.home) > 1 || (isPinned && tally.wouldCrowdOut(anywhere.home));
  const unclaimedBytes = (account: Account): number =>
    unassignedBytes(account) - (isPinned ? account.largestOnDemandBytes : 0);
  const split = anywhere.nodes === 1 && spec.split === "Auto" ? "WithinNode" : spec.split;
  const apart = isContested && solveIn(unclaimedBytes, { ...spec, split, cpuOffload: "Never" });
  const { home, seconds, shortlist, nodes: count } = apart && apart.nodes <= anywhere.nodes ? apart : anywhere;
  const weighed = nodes.filter(({ name }) => shortlist.includes(name)).sort(orderBy(({ name }) => name));
  return { home, seconds, surveys: missingSurveys(weighed, (node) => count > 1 && sizingOn(node) !== undefined) };
}
