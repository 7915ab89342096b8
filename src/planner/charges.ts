import { CPU, kindOfDevice, type DeviceKind } from "../api/gpu-node.ts";
import type { Home, Memory, Shard } from "../api/model-placement.ts";
import { sum } from "../api/units.ts";
import { plus, type Claim } from "./claims.ts";
import { totalOf, type Charge, type Footprint, type Parts } from "./footprint.ts";

/** A home without its figures. */
export interface Arrangement extends Pick<Home, "head" | "cpuExperts"> {
  shards: readonly Pick<Shard, "node" | "device" | "layers">[];
}

/** A device's part in an arrangement. */
export interface Role {
  node: string;
  device: string;
  isOnHead: boolean;
  /** The head's last device has the extras, and is the one that the engine's RAM is shown with. */
  isAnchor: boolean;
  /** Whether the arrangement keeps weights in RAM for want of room on its GPUs. */
  isOffloading: boolean;
  hasWorkers: boolean;
  cpuExperts: number;
}

export interface Arranged {
  home: Home;
  memory: Memory;
  charge: Charge;
  /** The weights that are in the head's RAM, which is what mlock locks. */
  mappedBytes: number;
}

const addUp = (all: readonly Partial<Parts>[]): Parts => ({
  weightsBytes: sum(all, ({ weightsBytes = 0 }) => weightsBytes),
  kvBytes: sum(all, ({ kvBytes = 0 }) => kvBytes),
  computeBytes: sum(all, ({ computeBytes = 0 }) => computeBytes),
});

/** What the units from `from` up to `to` cost on a device. Every figure of a home comes from here. */
export function chargeOf(footprint: Footprint, role: Role, from: number, to: number): Charge {
  const { units, excessBytes } = footprint;
  const { node, isOnHead, isAnchor, isOffloading, cpuExperts } = role;
  const kind = kindOfDevice(role.device);
  const isHeadCpu = isOnHead && kind === "Cpu";
  const expertsIn = (start: number, end: number): number =>
    sum(units.slice(start, Math.min(end, cpuExperts)), ({ expertBytes }) => expertBytes);

  const device: Partial<Parts>[] = [
    ...units.slice(from, to),
    { weightsBytes: -expertsIn(from, to), computeBytes: footprint.computeBytes[kind] },
    { computeBytes: excessBytes[`${node}/${role.device}`] },
  ];
  const host: Partial<Parts>[] = isOnHead ? [] : [{ computeBytes: footprint.workerBytes }];
  if (to === units.length)
    device.push({ weightsBytes: isHeadCpu ? -footprint.tiedBytes : 0, computeBytes: footprint.logitsBytes[kind] });
  if (to === units.length && !isOnHead) host.push({ computeBytes: footprint.lastWorkerBytes });
  if (isHeadCpu) device.push({ computeBytes: footprint.scratchBytes });
  if (isOffloading && isOnHead && !isHeadCpu) device.push({ computeBytes: footprint.streamingBytes });
  if (isAnchor) {
    device.push(...footprint.extras.map(({ charge }) => charge[kind].device));
    host.push(...footprint.extras.map(({ charge }) => charge[kind].host), {
      weightsBytes: footprint.inputBytes + expertsIn(0, cpuExperts),
      computeBytes: footprint.engineBytes + (isHeadCpu ? 0 : footprint.stagingBytes),
    });
    if (role.hasWorkers) host.push({ computeBytes: footprint.sendingBytes });
    if (cpuExperts > 0) host.push({ computeBytes: footprint.computeBytes.Cpu });
  }
  return kind === "Cpu"
    ? { device: addUp([...device, ...host]), host: addUp([]) }
    : { device: addUp(device), host: addUp(host) };
}

export const anchorOf = <T extends { node: string }>({
  head,
  shards,
}: {
  head: string;
  shards: readonly T[];
}): T | undefined => shards.findLast(({ node }) => node === head);

/** Whether its first layers are in the RAM of a head that also has GPUs. */
export const offloadsLayers = (arrangement: Arrangement): boolean =>
  arrangement.shards[0]?.node === arrangement.head &&
  arrangement.shards[0].device === CPU &&
  anchorOf(arrangement)?.device !== CPU;

/** Its shards on devices that take models, and so without layers that are offloaded. */
export const deviceShards = (arrangement: Arrangement): Arrangement["shards"] =>
  arrangement.shards.slice(offloadsLayers(arrangement) ? 1 : 0);

export function arrange(footprint: Footprint, arrangement: Arrangement): Arranged {
  const { head, cpuExperts = 0 } = arrangement;
  const [anchor, isOffloading] = [anchorOf(arrangement), cpuExperts > 0 || offloadsLayers(arrangement)];
  const hasWorkers = arrangement.shards.some(({ node }) => node !== head);
  let next = 0;
  const charged = arrangement.shards.map((shard) => {
    const { node, device, layers } = shard;
    const role = {
      node,
      device,
      isOnHead: node === head,
      isAnchor: shard === anchor,
      isOffloading,
      hasWorkers,
      cpuExperts,
    };
    const charge = chargeOf(footprint, role, next, (next += layers));
    const hostBytes = totalOf(charge.host);
    return {
      ...charge,
      shard: { node, device, layers, bytes: totalOf(charge.device), ...(hostBytes > 0 && { hostBytes }) },
    };
  });
  const charge = { device: addUp(charged.map(({ device }) => device)), host: addUp(charged.map(({ host }) => host)) };
  const whole = addUp([charge.device, charge.host]);
  const extras = footprint.extras.map(({ name, charge: byKind }) => {
    const { device, host } = byKind[kindOfDevice(anchor?.device ?? CPU)];
    const { weightsBytes, kvBytes, computeBytes } = addUp([device, host]);
    return { name, weightsBytes, workingBytes: kvBytes + computeBytes };
  });
  return {
    home: { head, shards: charged.map(({ shard }) => shard), ...(cpuExperts > 0 && { cpuExperts }) },
    charge,
    mappedBytes: sum(
      charged.filter(({ shard }) => shard.node === head),
      ({ shard, device, host }) => host.weightsBytes + (shard.device === CPU ? device.weightsBytes : 0),
    ),
    memory: {
      ...whole,
      totalBytes: totalOf(whole),
      hostBytes: totalOf(charge.host),
      ...(extras.length > 0 && { extras }),
      ...(!footprint.isCertain && { uncertain: true }),
    },
  };
}

/** The arrangement for a model whose file may have been replaced. Undefined if its counts no longer add up. */
export function refit(arrangement: Arrangement, units: number): Arrangement | undefined {
  const { shards } = arrangement;
  if (shards.length === 1) return { ...arrangement, shards: shards.map((shard) => ({ ...shard, layers: units })) };
  return sum(shards, ({ layers }) => layers) === units ? arrangement : undefined;
}

export const wholeOn = ({ units }: Footprint, node: string, device: string): Arrangement => ({
  head: node,
  shards: [{ node, device, layers: units.length }],
});

/** For figures that belong to no device in particular. */
export const onOneDevice = (footprint: Footprint, kind: DeviceKind): Arrangement =>
  wholeOn(footprint, "", kind === "Cpu" ? CPU : "gpu");

const wholeShards = new WeakMap<Footprint, Partial<Record<DeviceKind, Shard[]>>>();

/** All of a model on one device. A fleet has thousands, and unless one has a correction, only its kind matters. */
export function wholeHome(footprint: Footprint, node: string, device: string): Home {
  if (`${node}/${device}` in footprint.excessBytes) return arrange(footprint, wholeOn(footprint, node, device)).home;
  const [known, kind] = [wholeShards.get(footprint) ?? {}, kindOfDevice(device)];
  wholeShards.set(footprint, known);
  known[kind] ??= arrange(footprint, onOneDevice(footprint, kind)).home.shards;
  return { head: node, shards: known[kind].map((shard) => ({ ...shard, node, device })) };
}

/** What shards of one node take from its ledger, in which its RAM is the entry `ram`. */
export const claimOf = (shards: readonly Shard[], ram: string): Claim =>
  plus(
    {},
    shards.flatMap(({ device, bytes, hostBytes }) => [
      { [device]: bytes },
      ...(hostBytes ? [{ [ram]: hostBytes }] : []),
    ]),
  );

/** The shards with the numbers of their layers, of which the last is the output layer. */
export const layerRanges = ({ shards }: Home): (Shard & { firstLayer: number; lastLayer: number })[] =>
  shards.map((shard, index) => {
    const firstLayer = sum(shards.slice(0, index), ({ layers }) => layers);
    return { ...shard, firstLayer, lastLayer: firstLayer + shard.layers - 1 };
  });
