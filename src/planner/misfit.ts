import { groupBy } from "../api/collections.ts";
import { CPU } from "../api/gpu-node.ts";
import { MAX_SHARDS, spotOf, type Memory } from "../api/model-placement.ts";
import { formatBytes, formatList, sum } from "../api/units.ts";
import { arrange, wholeOn } from "./charges.ts";
import { canLock, type Quest } from "./choice.ts";
import { findFixes, type Spot } from "./fixes.ts";
import { whyNotWorker, type PlanDevice, type PlanNode } from "./fleet.ts";
import { totalOf, type PlanSizing } from "./footprint.ts";
import { freeDevices, toSites } from "./sites.ts";
import { countsFor, hasOverrides, namedOrders } from "./solver/overrides.ts";
import { unpinnedBytes } from "./tally.ts";

/** Why a model has no home, with the smallest changes that were each found to give it one. */
export interface Misfit {
  memory: Memory;
  /** On devices, if it were on one. */
  neededBytes: number;
  /** On all the devices that could hold it together. */
  availableBytes: number;
  fixes: string[];
  message: string;
}

/** What a node's devices have for the model, the largest first. */
interface Offer {
  node: PlanNode;
  rooms: { device: PlanDevice; bytes: number }[];
  bytes: number;
}

/** The devices that a model could have at once. */
interface Team {
  head: PlanNode;
  offers: Offer[];
  devices: number;
  bytes: number;
}

/** Undefined if no node that has sized it has a device. `absent` are nodes that it could use if they answered. */
export function explainMisfit(quest: Quest, absent: readonly PlanNode[] = []): Misfit | undefined {
  const { spec, tally, sizingOn } = quest;
  const offers = offersOf(quest);
  const [widest] = widestFirst(offers.filter(({ node }) => sizingOn(node.name)));
  const [room, sizing] = [widest?.rooms[0], widest && sizingOn(widest.node.name)];
  if (!widest || !room || !sizing) return undefined;

  const [{ node }, { device, bytes: roomBytes }] = [widest, room];
  const nearest = { node, device, sizing };
  const { memory, charge } = arrange(sizing.footprint, wholeOn(sizing.footprint, node.name, device.id));
  const team = largestTeam(quest, offers, widest);
  const { devices, bytes: availableBytes } = team;
  const { pinnedBytes } = tally.account(node.name, device.id);
  const others = spec.split === "Auto" ? offers.filter((other) => other.node !== team.head) : [];
  const reasons = [
    ...others.flatMap((other) => whyNotWorker(team.head, other.node) ?? []),
    ...absent.map(({ name }) => `the agent of ${name} does not answer`),
  ];
  // Enough for the widest split, so that the search for fixes stays quick on a large fleet.
  const likely = [offers, team.offers, widestFirst(team.offers)].flatMap((ranked) => ranked.slice(0, MAX_SHARDS));
  const nodes = hasOverrides(spec)
    ? quest.nodes
    : [...new Set([node, team.head, ...likely.map((offer) => offer.node)])];
  const fixes = findFixes({ ...quest, nodes }, nearest);

  const { weightsBytes, kvBytes, computeBytes } = charge.device;
  const parts = `${formatBytes(weightsBytes)} weights, ${formatBytes(kvBytes)} KV cache, ${formatBytes(computeBytes)} compute`;
  const extras = (memory.extras ?? []).map(
    (extra) => `its ${extra.name} takes ${formatBytes(extra.weightsBytes + extra.workingBytes)}`,
  );
  const sentences = [
    `It needs an estimated ${formatBytes(totalOf(charge.device))} (${[parts, ...extras].join("; ")}), and the most available is ` +
      `${formatBytes(roomBytes)} on ${node.name}/${device.id}` +
      (pinnedBytes > 0 ? `, beside ${formatBytes(pinnedBytes)} of pinned models` : "") +
      (devices > 1
        ? `, or ${formatBytes(availableBytes)} on ${devices} devices that would each need working memory`
        : ""),
    ...ramObstacles(quest, nearest, totalOf(charge.host)),
    ...(hasOverrides(spec) ? [overrideObstacle(quest, sizing)] : []),
    ...(reasons.length > 0 ? [`Left out of a split: ${formatList([...new Set(reasons)], 4)}`] : []),
    `To make it fit: ${[...fixes, "choose a smaller quantisation"].join(", or ")}`,
  ];
  return { memory, neededBytes: totalOf(charge.device), availableBytes, fixes, message: `${sentences.join(". ")}.` };
}

/** The largest first. */
function offersOf({ nodes, tally, taken }: Quest): Offer[] {
  const offers = nodes.map((node) => {
    const rooms = freeDevices(node, taken)
      .map((device) => ({ device, bytes: Math.max(0, unpinnedBytes(tally.account(node.name, device.id))) }))
      .sort((a, b) => b.bytes - a.bytes || (a.device.id < b.device.id ? -1 : 1));
    return { node, rooms, bytes: sum(rooms, ({ bytes }) => bytes) };
  });
  return offers
    .filter(({ rooms }) => rooms.length > 0)
    .sort((a, b) => b.bytes - a.bytes || (a.node.name < b.node.name ? -1 : 1));
}

const widestFirst = (offers: readonly Offer[]): Offer[] =>
  offers.toSorted((a, b) => (b.rooms[0]?.bytes ?? 0) - (a.rooms[0]?.bytes ?? 0));

/** The node with the largest device may be one that can work with no other, so each build gets a try. */
function largestTeam({ spec, sizingOn }: Quest, offers: readonly Offer[], widest: Offer): Team {
  const teamOf = (head: Offer): Team => {
    const members = offers.filter(
      (offer) => offer === head || (spec.split === "Auto" && !whyNotWorker(head.node, offer.node)),
    );
    const rooms = widestFirst(members)
      .slice(0, MAX_SHARDS)
      .flatMap((member) => member.rooms)
      .sort((a, b) => b.bytes - a.bytes)
      .slice(0, spec.split === "Never" ? 1 : MAX_SHARDS);
    return { head: head.node, offers: members, devices: rooms.length, bytes: sum(rooms, ({ bytes }) => bytes) };
  };
  const sized = offers.filter(({ node }) => sizingOn(node.name));
  const builds = groupBy(sized, ({ node }) => !node.isGuest && node.engine?.splitsOverNodes && node.engine.version);
  const rivals = [...builds.values()].flatMap((alike) => alike.slice(0, 1)).map(teamOf);
  return rivals.reduce((most, next) => (next.bytes > most.bytes ? next : most), teamOf(widest));
}

function ramObstacles(
  { spec, tally }: Quest,
  { node, device, sizing: { footprint } }: Spot,
  hostBytes: number,
): string[] {
  const ram = node.ram?.id ?? CPU;
  const ramBytes = Math.max(0, unpinnedBytes(tally.account(node.name, ram)));
  const { home, mappedBytes } = arrange(footprint, wholeOn(footprint, node.name, device.id));
  const lock = `mlock would lock ${formatBytes(mappedBytes)}, and the limit on ${node.name} (ulimit -l) is ${formatBytes(node.ram?.lockableBytes ?? 0)}`;
  return [
    hostBytes > 0 && ram === device.id ? `It needs ${formatBytes(hostBytes)} of RAM besides, from the same memory` : [],
    hostBytes > ramBytes
      ? `It needs ${formatBytes(hostBytes)} of RAM besides, and ${node.name} has ${formatBytes(ramBytes)}`
      : [],
    spec.mlock && !canLock(footprint, home, node) ? lock : [],
  ].flat();
}

function overrideObstacle(quest: Quest, { footprint }: PlanSizing): string {
  const { spec, nodes } = quest;
  const [order] = namedOrders(
    spec,
    toSites(quest, () => true, unpinnedBytes),
  );
  if (!order) {
    const spots = nodes.flatMap(({ name, devices }) => devices.map(({ id }) => spotOf({ node: name, device: id })));
    return `spec.${spec.devices ? "devices" : "tensorSplit"} asks for devices that it cannot have. There are ${formatList(spots)}`;
  }
  const room = formatBytes(sum(order, ({ seat }) => seat.roomBytes));
  if (!spec.tensorSplit) return `The devices that spec.devices names have ${room}`;
  const counts = countsFor(spec.tensorSplit, footprint.units.length);
  const shards = order.map(({ seat }, index) => ({ node: seat.node, device: seat.id, layers: counts[index] ?? 0 }));
  const shares = arrange(footprint, { head: shards[0]?.node ?? "", shards }).home.shards.map(
    (shard, index) =>
      `${shard.layers} layers (${formatBytes(shard.bytes)}) on ${spotOf(shard)}, which has ${formatBytes(order[index]?.seat.roomBytes ?? 0)}`,
  );
  return `spec.tensorSplit puts ${shares.join(", and ")}`;
}
