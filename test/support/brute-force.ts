// The best home by trying every one, with nothing of the solver's. Whether one fits is for `arrange` and the tally to say.
import { arrange } from "../../src/planner/charges.ts";
import { whyNotWorker } from "../../src/planner/fleet.ts";

const HOP_SECONDS = 20e-6;

const nodeOf = ({ nodes }, name) => nodes.find((node) => node.name === name);
const isCpuOf = (head, shard) => shard.node === head && shard.device === "cpu";
const hasRamApart = ({ ram, devices }) => devices.every(({ id }) => id !== ram.id);

/** Whether the engine could run it within its nodes' memory, and the spec allows it. */
export function isAllowed(quest, { head, shards, cpuExperts = 0 }) {
  const { spec, tally } = quest;
  const [leader, footprint] = [nodeOf(quest, head), quest.sizingOn(head)?.footprint];
  const workers = shards.filter(({ node }) => node !== head);
  const isInRam = isCpuOf(head, shards[0]) && hasRamApart(leader);
  const placed = shards.slice(Number(isInRam));
  const { home, mappedBytes } = arrange(footprint, { head, shards, cpuExperts });
  return (
    tally.hasRoom(home) &&
    (!spec.mlock || mappedBytes <= (leader.ram.lockableBytes ?? Infinity)) &&
    placed.some(({ node }) => node === head) &&
    !shards.slice(1).some((shard) => isCpuOf(head, shard)) &&
    workers.every(({ node }) => spec.split === "Auto" && !whyNotWorker(leader, nodeOf(quest, node))) &&
    (spec.split !== "Never" || placed.length === 1) &&
    (!isInRam || spec.cpuOffload === "Layers") &&
    (cpuExperts === 0 || (spec.cpuOffload !== "Never" && hasRamApart(leader)))
  );
}

export function secondsPerToken(quest, { head, shards, cpuExperts = 0 }) {
  const leader = nodeOf(quest, head);
  const { units, activationBytes, logitRowBytes } = quest.sizingOn(head).footprint;
  const ramSpeed = Math.min(20e9, ...leader.devices.map(({ bytesPerSecond }) => bytesPerSecond / 8));
  let [seconds, next] = [0, 0];
  for (const { node, device, layers } of shards) {
    const speed = nodeOf(quest, node).devices.find(({ id }) => id === device)?.bytesPerSecond ?? ramSpeed;
    const { latencyMicroseconds = 0, bytesPerSecond = Infinity } = leader.links.find((to) => to.node === node) ?? {};
    const trip = HOP_SECONDS + latencyMicroseconds / 1e6 + (2 * activationBytes) / bytesPerSecond;
    seconds += trip;
    for (const end = next + layers; next < end; next++) {
      const { weightsBytes, expertBytes, idleBytes } = units[next];
      seconds += (weightsBytes - expertBytes) / speed;
      seconds += next < cpuExperts ? (expertBytes - idleBytes) / ramSpeed + trip : (expertBytes - idleBytes) / speed;
    }
    if (next === units.length) seconds += logitRowBytes / bytesPerSecond;
  }
  return seconds;
}

/** What is weighed before time, the most important first. Less is better. */
export function rankOf(quest, { head, shards, cpuExperts = 0 }) {
  const nodes = new Set(shards.map(({ node }) => node)).size;
  const isInRam = isCpuOf(head, shards[0]) && hasRamApart(nodeOf(quest, head));
  return [nodes > 1, isInRam, isInRam ? 0 : cpuExperts, nodes, shards.length > 1].map(Number);
}

/** Every subset, order and count. Its weights and cache alone may rule out a shard, which only saves time. */
function* divisions(places, units, mayHold, from = 0) {
  if (from === units) yield [];
  for (const place of from < units ? places : []) {
    const others = places.filter((other) => other !== place);
    for (let to = from + 1; to <= units && mayHold(place, from, to); to++) {
      for (const rest of divisions(others, units, mayHold, to))
        yield [{ node: place.node, device: place.device, layers: to - from }, ...rest];
    }
  }
}

/** With whole layers in RAM go as many experts as the RAM holds. */
function expertsBesideLayers(quest, head, most) {
  const { footprint } = quest.sizingOn(head.name);
  const shards = [{ node: head.name, device: head.devices[0].id, layers: footprint.units.length }];
  const lockableBytes = (quest.spec.mlock ? head.ram.lockableBytes : undefined) ?? Infinity;
  for (let cpuExperts = most; footprint.units[cpuExperts - 1]?.expertBytes > 0; cpuExperts--) {
    const { memory, mappedBytes } = arrange(footprint, { head: head.name, shards, cpuExperts });
    if (memory.hostBytes <= head.ram.allocatableBytes && mappedBytes <= lockableBytes) return cpuExperts;
  }
  return 0;
}

/** Those that keep that many layers' experts in RAM, or else whole layers. */
function* arrangementsUnder(quest, head, nodes, inRam) {
  const { units, tiedBytes } = quest.sizingOn(head.name).footprint;
  const most = hasRamApart(head) ? units.length - 1 : 0;
  const cpuExperts = inRam === "layers" ? expertsBesideLayers(quest, head, most) : inRam;
  const places = nodes.flatMap(({ name, devices }) =>
    devices.map(({ id, allocatableBytes }) => ({ node: name, device: id, bytes: allocatableBytes })),
  );
  const mayHold = (place, from, to) => {
    let bytes = to === units.length ? -tiedBytes : 0;
    for (let at = from; at < to; at++)
      bytes += units[at].weightsBytes + units[at].kvBytes - (at < cpuExperts ? units[at].expertBytes : 0);
    return bytes <= place.bytes;
  };
  for (const layers of inRam === "layers" ? Array.from({ length: most }, (_, index) => index + 1) : [0]) {
    const first = layers > 0 ? [{ node: head.name, device: "cpu", layers }] : [];
    for (const shards of divisions(places, units.length, mayHold, layers))
      yield { head: head.name, shards: [...first, ...shards], cpuExperts };
  }
}

/** The rank and time of the best home. Undefined if there is none. */
export function bruteForce(quest) {
  const { nodes, spec, anatomy } = quest;
  const expertLayers = spec.cpuOffload === "Never" ? [] : anatomy.model.layers.filter((layer) => layer.expertBytes > 0);
  const counts = expertLayers.map((layer) => anatomy.model.layers.indexOf(layer) + 1);
  for (const isSpread of spec.split === "Auto" ? [false, true] : [false]) {
    for (const inRam of [0, ...counts, ...(spec.cpuOffload === "Layers" ? ["layers"] : [])]) {
      let best;
      for (const head of nodes.filter(({ name }) => quest.sizingOn(name))) {
        const team = nodes.filter((other) => other === head || (isSpread && !whyNotWorker(head, other)));
        for (const arrangement of arrangementsUnder(quest, head, team, inRam)) {
          const [rank, seconds] = [rankOf(quest, arrangement), secondsPerToken(quest, arrangement)];
          const order = best
            ? (rank.map((value, at) => value - best.rank[at]).find(Boolean) ?? seconds - best.seconds)
            : -1;
          if (order < 0 && isAllowed(quest, arrangement)) best = { rank, seconds };
        }
      }
      if (best) return best;
    }
  }
  return undefined;
}
