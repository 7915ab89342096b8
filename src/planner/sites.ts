import { orderBy } from "../api/collections.ts";
import { CPU, type DeviceKind } from "../api/gpu-node.ts";
import type { Home } from "../api/model-placement.ts";
import type { PlanDevice, PlanNode, Survey } from "./fleet.ts";
import type { PlanSizing } from "./footprint.ts";
import type { Link, Site } from "./solver/problem.ts";
import type { Account, Tally } from "./tally.ts";

/** These stand in until a measurement has been made, and where none can be. */
const ASSUMED_SPEED: Record<DeviceKind, number> = { Gpu: 300e9, Cpu: 20e9 };
const ASSUMED_LINK: Link = { latencySeconds: 1e-3, bytesPerSecond: 100e6 };
/** RAM beside a GPU is not measured. It counts as this much slower at least, so that as little as possible goes there. */
const RAM_SLOWDOWN = 8;

/** A device that has not been measured is taken to be as fast as the slowest of its name. */
export function speedsOf(nodes: readonly PlanNode[]): (device: PlanDevice) => number {
  const slowest = new Map<string, number>();
  for (const { devices } of nodes) {
    for (const { name, bytesPerSecond } of devices)
      if (bytesPerSecond) slowest.set(name, Math.min(bytesPerSecond, slowest.get(name) ?? Infinity));
  }
  return ({ name, kind, bytesPerSecond }) => bytesPerSecond ?? slowest.get(name) ?? ASSUMED_SPEED[kind];
}

export const isUnmeasured = ({ bytesPerSecond, speedProblem, problem }: PlanDevice): boolean =>
  bytesPerSecond === undefined && speedProblem === undefined && problem === undefined;

/** The devices that work, and that no other home of the model has. */
export function freeDevices({ name: node, devices }: PlanNode, taken: readonly Home[]): PlanDevice[] {
  const isTaken = (id: string): boolean =>
    taken.some(({ shards }) => shards.some((shard) => shard.node === node && shard.device === id));
  return devices.filter(({ id, problem }) => problem === undefined && !isTaken(id));
}

interface Prospect {
  nodes: readonly PlanNode[];
  tally: Tally;
  taken: readonly Home[];
  sizingOn: (node: string) => PlanSizing | undefined;
}

const [byName, byId] = [orderBy<Site>(({ name }) => name), orderBy<PlanDevice>(({ id }) => id)];

/** The fleet as the solver sees it. It is sorted, so that the order of discovery breaks no tie. */
export function toSites(
  { nodes, tally, taken, sizingOn }: Prospect,
  mayHead: (node: string) => boolean,
  roomIn: (account: Account) => number,
): Site[] {
  const speedOf = speedsOf(nodes);
  const sites = nodes.map((node): Site => {
    const { name, ram, engine, links, isGuest } = node;
    const roomOn = (id: string): number => roomIn(tally.account(name, id));
    const devices = freeDevices(node, taken);
    const footprint = mayHead(name) ? sizingOn(name)?.footprint : undefined;
    return {
      name,
      listed: devices.map(({ id }) => id),
      seats: devices.sort(byId).map((device) => ({
        node: name,
        id: device.id,
        roomBytes: roomOn(device.id),
        bytesPerSecond: speedOf(device),
      })),
      ram: {
        id: ram?.id ?? CPU,
        roomBytes: roomOn(ram?.id ?? CPU),
        lockableBytes: ram?.lockableBytes ?? Infinity,
        bytesPerSecond: devices.reduce(
          (least, device) => Math.min(least, speedOf(device) / RAM_SLOWDOWN),
          ASSUMED_SPEED.Cpu,
        ),
      },
      mayHead: footprint !== undefined,
      footprint,
      build: engine?.splitsOverNodes ? engine.version : undefined,
      linkTo(peer) {
        const { problem, latencyMicroseconds = 0, bytesPerSecond } = links.find((link) => link.node === peer) ?? {};
        if (isGuest || problem !== undefined) return undefined;
        return bytesPerSecond ? { latencySeconds: latencyMicroseconds / 1e6, bytesPerSecond } : ASSUMED_LINK;
      },
    };
  });
  return sites.filter(({ seats }) => seats.length > 0).sort(byName);
}

/** What has not been measured among these nodes: their devices, and the links from those that could be the head. */
export function missingSurveys(nodes: readonly PlanNode[], mayHead: (node: string) => boolean): Survey[] {
  return nodes.flatMap(({ name, devices, links, engine, isGuest }) => {
    const isUnknown = (peer: PlanNode): boolean =>
      peer.name !== name && peer.engine?.version === engine?.version && !links.some(({ node }) => node === peer.name);
    const peers = mayHead(name) && !isGuest ? nodes.filter(isUnknown).map((peer) => peer.name) : [];
    return peers.length > 0 || devices.some(isUnmeasured) ? [{ node: name, peers }] : [];
  });
}
