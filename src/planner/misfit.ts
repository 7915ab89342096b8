import { firstTrue, groupBy, orderBy } from "../api/collections.ts";
import { CPU } from "../api/gpu-node.ts";
import { spotOf, type Memory } from "../api/model-placement.ts";
import { formatBytes, formatList, MiB, sum } from "../api/units.ts";
import { arrange, wholeOn } from "./charges.ts";
import { canLock, chooseHome, type Quest } from "./choice.ts";
import { whyNotWorker, type PlanDevice, type PlanNode } from "./fleet.ts";
import { totalOf, type PlanSizing } from "./footprint.ts";
import { toSites } from "./sites.ts";
import { countsFor, hasOverrides, namedOrders } from "./solver/overrides.ts";
import { Tally, unpinnedBytes } from "./tally.ts";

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

interface Spot {
  node: PlanNode;
  device: PlanDevice;
  sizing: PlanSizing;
  roomBytes: number;
}

const CONTEXT_STEP = 256;
/** Enough for the widest split, so that the search for fixes stays quick on a large fleet. */
const MOST_NODES = 20;

/** Undefined if no node that has sized it has a device. `absent` are nodes that it could use if they answered. */
export function explainMisfit(quest: Quest, absent: readonly PlanNode[] = []): Misfit | undefined {
  const { spec, tally } = quest;
  const roomOn = ({ name, devices }: PlanNode): number =>
    sum(devices, ({ id }) => unpinnedBytes(tally.account(name, id)));
  const nodes = quest.nodes.toSorted(orderBy((node) => -roomOn(node)));
  const [nearest] = nodes
    .flatMap((node) => {
      const sizing = quest.sizingOn(node.name);
      const roomOf = ({ id }: PlanDevice): number => Math.max(0, unpinnedBytes(tally.account(node.name, id)));
      return sizing ? node.devices.map((device) => ({ node, device, sizing, roomBytes: roomOf(device) })) : [];
    })
    .sort(orderBy(({ roomBytes }) => -roomBytes));
  if (!nearest) return undefined;

  const { node, device, sizing, roomBytes } = nearest;
  const { memory, charge } = arrange(sizing.footprint, wholeOn(sizing.footprint, node.name, device.id));
  const others = spec.split === "Auto" ? nodes.filter((other) => other !== node) : [];
  const team = [node, ...others.filter((other) => !whyNotWorker(node, other))];
  const devices = spec.split === "Never" ? 1 : sum(team, (member) => member.devices.length);
  const availableBytes = devices > 1 ? sum(team, roomOn) : roomBytes;
  const { pinnedBytes } = tally.account(node.name, device.id);
  const reasons = [
    ...others.flatMap((other) => whyNotWorker(node, other) ?? []),
    ...absent.map(({ name }) => `the agent of ${name} does not answer`),
  ];
  const fixes = findFixes({ ...quest, nodes: [...new Set([node, ...nodes.slice(0, MOST_NODES)])] }, nearest);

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

function findFixes(quest: Quest, nearest: Spot): string[] {
  const { spec, nodes, sizingOn } = quest;
  const fitsWith = (change: Partial<Quest>): boolean => chooseHome({ ...quest, ...change }) !== undefined;
  const fitsAs = (change: Partial<Quest["spec"]>): boolean => fitsWith({ spec: { ...spec, ...change } });
  const fitsResized = (change: Parameters<PlanSizing["resize"]>[0]): boolean => {
    const sizings = groupBy(nodes, ({ name }) => sizingOn(name));
    const resized = new Map([...sizings.keys()].map((old) => [old, old && { ...old, footprint: old.resize(change) }]));
    return fitsWith({ sizingOn: (node) => resized.get(sizingOn(node)) });
  };

  const steps = Math.ceil(nearest.sizing.context / CONTEXT_STEP);
  const cut = firstTrue(1, steps - 1, (count) => fitsResized({ contextLength: (steps - count) * CONTEXT_STEP }));
  const kvCache = (["q8_0", "q4_0"] as const).find((type) => type !== spec.kvCache && fitsResized({ kvCache: type }));
  const cpuOffload = (["Experts", "Layers"] as const).find((level) => fitsAs({ cpuOffload: level }));
  const unforced = { devices: undefined, tensorSplit: undefined };
  return [
    hasOverrides(spec) && fitsAs(unforced) && "remove devices and tensorSplit",
    spec.mlock && fitsAs({ mlock: false }) && "remove mlock",
    spec.split !== "Auto" && fitsAs({ split: "Auto" }) && "set split to Auto",
    cut !== undefined && `lower contextLength to ${(steps - cut) * CONTEXT_STEP}`,
    kvCache && `set kvCache to ${kvCache}`,
    cpuOffload && `set cpuOffload to ${cpuOffload}`,
    fitsWith({ tally: new Tally(nodes) }) && "unpin a model",
    !hasOverrides(spec) && oneMoreDevice(quest, nearest),
  ].filter((fix) => typeof fix === "string");
}

/** A further GPU goes beside the largest. A further CPU is a node of its own. */
function oneMoreDevice(quest: Quest, { node, device, sizing }: Spot): string | undefined {
  const { totalBytes } = arrange(sizing.footprint, wholeOn(sizing.footprint, node.name, device.id)).memory;
  const step = 2 ** Math.floor(Math.log2(Math.max(totalBytes / 64, MiB)));
  const fitsBeside = (steps: number): boolean => {
    const added = { ...device, id: device.kind === "Cpu" ? CPU : "another", allocatableBytes: steps * step };
    const grown: PlanNode =
      device.kind === "Cpu"
        ? { ...node, name: "", devices: [added], ram: undefined, links: [] }
        : { ...node, devices: [...node.devices, added] };
    const nodes = [grown, ...quest.nodes.filter(({ name }) => name !== grown.name)];
    const sizingOn = (name: string): PlanSizing | undefined => quest.sizingOn(name || node.name);
    return chooseHome({ ...quest, nodes, sizingOn, tally: quest.tally.over(nodes) }) !== undefined;
  };
  const steps = firstTrue(1, Math.ceil(totalBytes / step), fitsBeside);
  return steps === undefined ? undefined : `add a device with ${formatBytes(steps * step)} available`;
}
