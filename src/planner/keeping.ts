import { nodesOf, type Home, type PlacementSpec } from "../api/model-placement.ts";
import { sum } from "../api/units.ts";
import { arrange, deviceShards, offloadsLayers, refit } from "./charges.ts";
import { canLock, chooseDevice, type Quest } from "./choice.ts";
import { accepts, whyNotWorker, type PlanNode } from "./fleet.ts";
import { countsFor, hasOverrides, isNamedBy } from "./solver/overrides.ts";
import type { Tally } from "./tally.ts";

/** Why a home cannot be served just now, though nothing is wrong with it as a plan. */
export function whyStranded(home: Home, nodeNamed: (name: string) => PlanNode | undefined): string | undefined {
  const nodes = nodesOf(home).flatMap((name) => nodeNamed(name) ?? []);
  const [head, lost] = [nodeNamed(home.head), nodes.find(({ link }) => link === "Lost")];
  if (lost) return `The agent of ${lost.name} does not answer.`;
  // A node that is awaited may be in the middle of an upgrade.
  if (!head || nodes.some(({ link }) => link === "Awaited")) return undefined;
  const cause = nodes.map((node) => node !== head && whyNotWorker(head, node)).find(Boolean);
  return cause ? `Its split cannot run: ${cause}.` : undefined;
}

export const isStranded = (home: Home, tally: Tally): boolean =>
  whyStranded(home, (name) => tally.node(name)) !== undefined;

/** The home with today's figures, or undefined if it should be given up. */
export function renew(current: Home, spec: PlacementSpec, quest: Quest): Home | undefined {
  const { tally, sizingOn } = quest;
  const nodes = nodesOf(current).flatMap((name) => tally.node(name) ?? []);
  if (!tally.knows(current) || !nodes.every((node) => accepts(node, spec)) || isStranded(current, tally))
    return undefined;
  if (!honours(current, spec)) return undefined;
  // Until its head has sized the new spec, a home stands as it is.
  const footprint = sizingOn(current.head)?.footprint;
  if (!footprint) return current;

  const arrangement = refit(current, footprint.units.length);
  if (!arrangement) return undefined;
  const { home } = arrange(footprint, arrangement);
  const hasRoom = spec.residency === "Pinned" ? tally.hasRoom(home) : tally.hasRoomForNow(home);
  const head = tally.node(home.head);
  return hasRoom && (!spec.mlock || !head || canLock(footprint, home, head)) ? home : undefined;
}

/** One device for a home that is divided, if one that has the files now holds it all. The tally follows the move. */
export function reunite(home: Home, quest: Quest): Home {
  const { spec, tally, nodes, hasFilesOn } = quest;
  if ((home.shards.length === 1 && home.cpuExperts === undefined) || hasOverrides(spec)) return home;
  const isPinned = spec.residency === "Pinned";
  tally.remove(home, isPinned, hasFilesOn(home.head));
  const next = chooseDevice({ ...quest, nodes: nodes.filter(({ name }) => hasFilesOn(name)) })?.home ?? home;
  tally.add(next, isPinned, hasFilesOn(next.head));
  return next;
}

function honours(home: Home, { split, cpuOffload, devices, tensorSplit }: PlacementSpec): boolean {
  const shards = deviceShards(home);
  const counts =
    tensorSplit &&
    countsFor(
      tensorSplit,
      sum(home.shards, ({ layers }) => layers),
    );
  return (
    (split === "Auto" || nodesOf(home).length === 1) &&
    (split !== "Never" || shards.length === 1) &&
    (cpuOffload !== "Never" || !home.cpuExperts) &&
    (cpuOffload === "Layers" || !offloadsLayers(home)) &&
    shards.length === (devices ?? counts ?? shards).length &&
    shards.every(
      (shard, index) =>
        (!devices || isNamedBy(devices[index] ?? "", shard)) && (!counts || counts[index] === shard.layers),
    )
  );
}
