import { CPU, type DeviceKind } from "../api/gpu-node.ts";
import { spotOf, type Home } from "../api/model-placement.ts";
import type { PlanDevice, PlanNode, Survey } from "./fleet.ts";
import type { Link, Site } from "./solver/problem.ts";
import type { Account, Tally } from "./tally.ts";

/** These stand in until a measurement has been made, and where none can be. */
const ASSUMED_SPEED: Record<DeviceKind, number> = { Gpu: 300e9, Cpu: 20e9 };
const ASSUMED_LINK: Link = { latencySeconds: 1e-3, bytesPerSecond: 100e6 };

/** A device that has not been measured is taken to be as fast as the slowest of its name. */
export function speedsOf(nodes: readonly PlanNode[]): (device: PlanDevice) => number {
  const byName = new Map<string, number>();
  for (const { devices } of nodes) {
    for (const { name, bytesPerSecond } of devices)
      if (bytesPerSecond) byName.set(name, Math.min(bytesPerSecond, byName.get(name) ?? Infinity));
  }
  return ({ name, kind, bytesPerSecond }) => bytesPerSecond ?? byName.get(name) ?? ASSUMED_SPEED[kind];
}

export const isUnmeasured = ({ bytesPerSecond, speedProblem, problem }: PlanDevice): boolean =>
  bytesPerSecond === undefined && speedProblem === undefined && problem === undefined;

/** The devices that work, and that no other home of the model has. */
export function freeDevices({ name: node, devices }: PlanNode, taken: readonly Home[]): PlanDevice[] {
  const spots = taken.flatMap(({ shards }) => shards.map(spotOf));
  return devices.filter(({ id, problem }) => problem === undefined && !spots.includes(spotOf({ node, device: id })));
}

/** The fleet as the solver sees it. */
export function toSites(
  { nodes, tally, taken }: { nodes: readonly PlanNode[]; tally: Tally; taken: readonly Home[] },
  mayHead: (node: string) => boolean,
  roomIn: (account: Account) => number,
): Site[] {
  const speedOf = speedsOf(nodes);
  const sites = nodes.map((node): Site => {
    const { name, ram, engine, links, isGuest } = node;
    const roomOn = (id: string): number => roomIn(tally.account(name, id));
    return {
      name,
      seats: freeDevices(node, taken).map((device) => ({
        node: name,
        id: device.id,
        roomBytes: roomOn(device.id),
        bytesPerSecond: speedOf(device),
      })),
      ram: { id: ram?.id ?? CPU, roomBytes: roomOn(ram?.id ?? CPU), lockableBytes: ram?.lockableBytes ?? Infinity },
      mayHead: mayHead(name),
      build: engine?.splitsOverNodes ? engine.version : undefined,
      linkTo(peer) {
        const { problem, latencyMicroseconds = 0, bytesPerSecond } = links.find((link) => link.node === peer) ?? {};
        if (isGuest || problem !== undefined) return undefined;
        return bytesPerSecond ? { latencySeconds: latencyMicroseconds / 1e6, bytesPerSecond } : ASSUMED_LINK;
      },
    };
  });
  return sites.filter(({ seats }) => seats.length > 0);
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
