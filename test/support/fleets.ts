// Made-up fleets and models, for the planner's tests and its benchmark.
import { GiB, MiB } from "../../src/api/units.ts";
import { sizeFor } from "../../src/gguf/sizing.ts";
import { Tally } from "../../src/planner/tally.ts";

/** The same numbers for the same seed. */
export function dice(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1) | 1;
  const next = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  const between = (least, most) => least + next() * (most - least);
  const whole = (least, most) => Math.floor(between(least, most + 1));
  return {
    between,
    whole,
    chance: (share) => next() < share,
    pick: (...choices) => choices[whole(0, choices.length - 1)],
    shuffle: (items) =>
      items
        .map((item) => [next(), item])
        .sort(([a], [b]) => a - b)
        .map(([, item]) => item),
  };
}

export const gpu = (index, gibibytes, more = {}) => ({
  id: `gpu${index}`,
  name: "Card",
  kind: "Gpu",
  allocatableBytes: Math.round(gibibytes * GiB),
  bytesPerSecond: 500e9,
  ...more,
});

export const cpu = (gibibytes, more = {}) => gpu(0, gibibytes, { id: "cpu", name: "CPU", kind: "Cpu", ...more });

export const engine = (version = "b1", splitsOverNodes = true) => ({ name: "LlamaCpp", version, splitsOverNodes });

/** A device may be given as its GiB. */
export const node = (name, devices, more = {}) => ({
  name,
  labels: {},
  cordoned: false,
  link: "Connected",
  devices: devices.map((device, index) => (typeof device === "number" ? gpu(index, device) : device)),
  engine: engine(),
  links: [],
  isGuest: false,
  ...more,
});

/** Gives every node a measured link to every other. */
export const linked = (nodes, linkOf = () => ({ latencyMicroseconds: 200, bytesPerSecond: 1e9 })) =>
  nodes.map((from) => ({
    ...from,
    links: nodes.filter((to) => to !== from).map((to) => ({ node: to.name, ...linkOf(from, to) })),
  }));

/** The nodes once they have measured what the surveys ask for. */
export const surveyed = (nodes, surveys, { speedOf, linkOf }) =>
  nodes.map((from) => {
    const survey = surveys.find(({ node }) => node === from.name);
    if (!survey) return from;
    return {
      ...from,
      devices: from.devices.map((device) => ({ ...device, bytesPerSecond: speedOf(from, device) })),
      links: [...from.links, ...survey.peers.map((peer) => ({ node: peer, ...linkOf(from.name, peer) }))],
    };
  });

export const specOf = (more = {}) => ({
  source: "hf://o/r",
  residency: "OnDemand",
  priority: 0,
  replicas: 1,
  parallel: 4,
  kvCache: "f16",
  split: "Auto",
  cpuOffload: "Never",
  ...more,
});

/** What a header would say of a model whose blocks have these GiB, of which a share are experts. */
export function anatomyOf(blocks, { expertShare = 0, denseBlocks = 0, outputGiB = 0.8, isTied = false, ...more } = {}) {
  const outputBytes = Math.round(outputGiB * GiB);
  const layers = blocks.map((gibibytes, index) => ({
    weightsBytes: Math.round(gibibytes * GiB),
    expertBytes: index < denseBlocks ? 0 : Math.round(gibibytes * GiB * expertShare),
    kvElements: 2048,
    stateElements: 0,
  }));
  const model = {
    kind: "Chat",
    causal: true,
    isFamiliar: true,
    trainedContext: 131_072,
    layers,
    inputBytes: outputBytes,
    outputBytes,
    tiedBytes: isTied ? outputBytes : 0,
    largestTensorBytes: 128 * MiB,
    expertShare: 1 / 8,
    width: 4096,
    feedForwardWidth: 14_336,
    vocabulary: 128_256,
    tokenizerEntries: 400_000,
  };
  return { model, adapters: [], ...more };
}

export const questOf = (nodes, sizing, spec = specOf()) => ({
  spec,
  nodes,
  tally: new Tally(nodes),
  taken: [],
  sizingOn: () => sizing,
  hasFilesOn: () => true,
});

export const questFor = (nodes, anatomy, wishes = {}) =>
  questOf(nodes, sizeFor(anatomy, specOf(wishes)), specOf(wishes));

/**
 * A fleet of that many devices with every awkward feature, and a model of about its size. With `isRamPlain`, RAM is
 * either ample for all of a worker's devices or too little for one.
 */
export function awkwardCase(seed, { devices, blocks, isRamPlain = false }) {
  const { between, whole, chance, pick } = dice(seed);
  const wishes = {
    split: pick("Auto", "Auto", "Auto", "Auto", "WithinNode", "Never"),
    cpuOffload: pick("Never", "Never", "Experts", "Layers"),
    mlock: chance(0.25),
    contextLength: pick(8192, 65_536),
  };
  const nodes = [];
  for (let left = devices; left > 0; left -= nodes.at(-1).devices.length) {
    const speed = (most) => ({ bytesPerSecond: Math.round(between(0.2, 1) * most) });
    const type = pick("gpu", "gpu", "gpu", "cpu", "unified");
    const count =
      type === "cpu" || (type === "unified" && isRamPlain) ? 1 : whole(1, Math.min(left, devices > 6 ? 6 : 3));
    const own = Array.from({ length: count }, (_, index) =>
      type === "cpu" ? cpu(between(4, 24), speed(60e9)) : gpu(index, between(4, 24), speed(1000e9)),
    );
    const ramGiB = chance(0.1) ? 0.05 : chance(0.5) ? 500 : between(isRamPlain ? 4 : 0.1, 16);
    const { id, allocatableBytes } = type === "gpu" ? cpu(ramGiB) : own[0];
    const ram = { id, allocatableBytes, lockableBytes: chance(0.5) ? Math.round(between(0, 12) * GiB) : undefined };
    const build = engine(chance(0.1) ? "b2" : "b1", !chance(0.1));
    nodes.push(node(`n${nodes.length}`, own, { ram, engine: build, isGuest: chance(0.1) }));
  }
  const fleet = linked(nodes, () =>
    chance(0.08)
      ? { problem: "No route." }
      : { latencyMicroseconds: whole(50, 3000), bytesPerSecond: Math.round(between(0.05, 3) * 1e9) },
  );

  const blockGiB = (between(0.15, 0.8) * 14 * Math.min(devices, 16)) / blocks;
  const anatomy = anatomyOf(
    Array.from({ length: blocks }, () => blockGiB * between(0.6, 1.4)),
    {
      expertShare: pick(0, 0.85),
      denseBlocks: whole(0, 1),
      outputGiB: between(0.3, 2),
      isTied: chance(0.3),
      projector: chance(0.3) ? { weightsBytes: GiB, patches: 1024, width: 1024, feedForwardWidth: 4096 } : undefined,
    },
  );
  // A node knows the corrections of the homes that it has headed, and no others.
  const spots = fleet.flatMap(({ name, devices }) => devices.map(({ id }) => `${name}/${id}`));
  const spec = specOf(wishes);
  const plain = sizeFor(anatomy, spec);
  const corrected = () => sizeFor(anatomy, spec, { excessBytes: { [pick(...spots)]: whole(1, 4) * GiB } });
  const sizings = new Map(fleet.map(({ name }) => [name, chance(0.1) ? undefined : chance(0.3) ? corrected() : plain]));
  return { ...questOf(fleet, plain, spec), sizingOn: (name) => sizings.get(name), anatomy };
}
