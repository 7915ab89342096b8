// How long the planner takes to split a model, and how near its shortlist comes to the best.
import { GiB, sum } from "../src/api/units.ts";
import { sizeFor } from "../src/gguf/sizing.ts";
import { chooseHome } from "../src/planner/choice.ts";
import { explainMisfit } from "../src/planner/misfit.ts";
import { toSites } from "../src/planner/sites.ts";
import { Attempt } from "../src/planner/solver/attempt.ts";
import { fillExactly, placesOf } from "../src/planner/solver/fill.ts";
import { bestOf } from "../src/planner/solver/problem.ts";
import { solve } from "../src/planner/solver/solve.ts";
import { unpinnedBytes } from "../src/planner/tally.ts";
import { anatomyOf, dice, gpu, linked, node, questFor, surveyed } from "../test/support/fleets.ts";
import { markdownTable } from "./figures.ts";

const LAYERS = 80;
const RUNS = 5;
/** The operator runs for long, so it is timed once the JavaScript engine has compiled it. */
const WARM_UP_MS = 1000;
const GAP_FLEETS = 300;

const quantile = (samples, share) => samples.toSorted((a, b) => a - b)[Math.round(share * (samples.length - 1))];
const fleetGiB = (nodes) => sum(nodes, ({ devices }) => sum(devices, (device) => device.allocatableBytes)) / GiB;
const ram = { id: "cpu", allocatableBytes: 256 * GiB };

const linkFrom = ({ whole, between }) => ({
  latencyMicroseconds: whole(100, 1500),
  bytesPerSecond: Math.round(between(0.1, 3) * 1e9),
});

/** No two devices or links are alike, and all have been measured. `layout` has each node's number of devices. */
function unlikeFleet(random, layout) {
  const device = (_, index) => gpu(index, random.between(8, 48), { bytesPerSecond: random.between(200e9, 1000e9) });
  const nodes = layout.map((count, index) => node(`n${index}`, Array.from({ length: count }, device), { ram }));
  return linked(nodes, () => linkFrom(random));
}

const CARDS = [12, 16, 24, 32, 48, 80].map((size) => ({ name: `Card ${size}`, size, speed: 200e9 + size * 20e9 }));

/** Nodes of 1 to 8 cards, as the operator has them once the surveys that this model asks for are done. */
function largeQuest(random, anatomy, wishes) {
  let nodes = Array.from({ length: 1000 }, (_, index) => {
    const { name, size } = random.pick(...CARDS);
    const device = (_, slot) => gpu(slot, size - random.between(0.5, 4), { name, bytesPerSecond: undefined });
    return node(`n${1000 + index}`, Array.from({ length: random.pick(1, 2, 4, 8) }, device), { ram });
  });
  const world = {
    speedOf: (_, { name }) => CARDS.find((card) => card.name === name).speed * random.between(0.95, 1.05),
    linkOf: () => linkFrom(random),
  };
  for (;;) {
    const quest = questFor(nodes, anatomy, wishes);
    const surveys = chooseHome(quest)?.surveys ?? [];
    if (surveys.length === 0) return quest;
    nodes = surveyed(nodes, surveys, world);
  }
}

/** Blocks differ in size, as those of a mixed quantisation do. */
const modelOf = (random, gibibytes, more) =>
  anatomyOf(
    Array.from({ length: LAYERS }, () => (gibibytes / LAYERS) * random.between(0.9, 1.1)),
    more,
  );

/** What the operator does for a model without a home. */
const plan = (quest) => chooseHome(quest) ?? explainMisfit(quest);

function cpuMs(quest) {
  const start = process.cpuUsage();
  plan(quest);
  const { user, system } = process.cpuUsage(start);
  return (user + system) / 1000;
}

/** A case's time is the median of its runs. Cases take turns, so that a slow spell of the machine spoils none. */
function timeRow(title, targetMs, quests) {
  const outcomes = quests.map(plan);
  for (let spentMs = 0; spentMs < WARM_UP_MS;) spentMs += sum(quests, cpuMs);
  const rounds = Array.from({ length: RUNS }, () => quests.map(cpuMs));
  const runs = quests.map((_, index) => rounds.map((round) => round[index]));
  const times = runs.map((samples) => quantile(samples, 0.5));
  const shards = outcomes.flatMap(({ home }) => home?.shards.length ?? []);
  const [fewest, most, worst] = [Math.min(...shards), Math.max(...shards), Math.max(...times)];
  const refused = quests.length - shards.length;
  const used = [
    shards.length > 0 && (fewest === most ? most : `${fewest}–${most}`),
    refused > 0 && `${refused} refused`,
  ];
  return [
    title,
    quests.length,
    used.filter(Boolean).join(", "),
    quantile(times, 0.5).toFixed(2),
    `${worst.toFixed(2)} (target ${targetMs}: ${worst < targetMs ? "met" : "MISSED"})`,
  ];
}

const casesOf = (count, make) => Array.from({ length: count }, (_, seed) => make(dice(seed)));

/** Other models have half of a third of the devices, so the planner solves again for the room that is left. */
function contested(random, quest) {
  for (const { name, devices } of quest.nodes) {
    for (const { id, allocatableBytes } of devices.filter(() => random.chance(1 / 3)))
      quest.tally.add({ head: name, shards: [{ node: name, device: id, bytes: allocatableBytes / 2 }] }, false, true);
  }
  return quest;
}

/** Each node has sized a file of its own. */
function withLocalFiles(quest, anatomy) {
  const sizings = new Map(quest.nodes.map(({ name }) => [name, sizeFor(anatomy, quest.spec)]));
  return { ...quest, sizingOn: (name) => sizings.get(name) };
}

function* timeRows() {
  const small = (nodes, least, most) => (random) => {
    const fleet = unlikeFleet(random, Array(nodes).fill(16 / nodes));
    return questFor(fleet, modelOf(random, fleetGiB(fleet) * random.between(least, most)));
  };
  const first = small(16, 0.5, 0.5)(dice(0));
  const coldMs = cpuMs(first).toFixed(2);
  yield ["16 devices, 16 nodes: the first plan of a process", 1, plan(first).home.shards.length, coldMs, coldMs];
  const row = (title, make) => timeRow(`16 devices, ${title}`, 5, casesOf(40, make));
  for (const nodes of [16, 4, 2]) {
    yield row(`${nodes} nodes: a model of 10–35% of their memory`, small(nodes, 0.1, 0.35));
    yield row(`${nodes} nodes: 35–90%`, small(nodes, 0.35, 0.9));
  }
  yield row("16 nodes: 35–90%, beside other models", (random) => contested(random, small(16, 0.35, 0.9)(random)));
  yield row("16 nodes: 90–110%, with the fixes of each refusal", small(16, 0.9, 1.1));

  const large = (least, most, wishes) => (random) => {
    const anatomy = modelOf(random, random.between(least, most), { expertShare: 0.9 });
    return withLocalFiles(contested(random, largeQuest(random, anatomy, wishes)), anatomy);
  };
  for (const [title, make] of [
    ["one device", large(5, 60)],
    ["one node", large(90, 550)],
    ["several nodes", large(640, 1100)],
    ["experts in RAM", large(640, 800, { cpuOffload: "Experts" })],
    ["a refusal, with its fixes", large(1200, 1500, { contextLength: 131_072 })],
  ])
    yield timeRow(`1,000 nodes: ${title}`, 50, casesOf(8, make));
}

/** The solver's answer beside that of the exact method, which tries every subset, order and head. */
function compare(random) {
  const [layout, widest] = [[], random.pick(1, 2, 4, 10)];
  for (let left = random.whole(7, 10); left > 0; left -= layout.at(-1))
    layout.push(random.whole(1, Math.min(left, widest)));
  const fleet = unlikeFleet(random, layout);
  const quest = questFor(fleet, modelOf(random, fleetGiB(fleet) * random.between(0.2, 0.92)));
  const sites = toSites(quest, () => true, unpinnedBytes);
  const { headAt } = new Attempt({
    mostCpuExperts: 0,
    offloadsLayers: false,
    hasWorkers: true,
    mlock: false,
    anyWillDo: false,
  });
  const best = bestOf(sites.map((site) => fillExactly(headAt(site), placesOf(sites))));
  return { best, found: solve(sites, quest.spec) };
}

function gapRows() {
  const solvable = casesOf(GAP_FLEETS, compare).filter(({ best }) => best);
  const alike = solvable.filter(({ best, found }) => found?.nodes === best.nodes);
  const gaps = alike.map(({ best, found }) => found.seconds / best.seconds - 1);
  const percent = (share) => `${(100 * Math.max(0, share)).toFixed(2)}%`;
  const shareOf = (cases) => `${cases.length} of ${solvable.length}`;
  return [
    ["the same time per token", shareOf(gaps.filter((gap) => gap < 1e-9))],
    ["more time: median, 95th percentile, worst", [0.5, 0.95, 1].map((at) => percent(quantile(gaps, at))).join(", ")],
    ["more nodes", shareOf(solvable.filter(({ best, found }) => found?.nodes > best.nodes))],
    ["refused, though it fits", shareOf(solvable.filter(({ found }) => !found))],
  ];
}

/** Two Markdown tables. */
export const solverTables = () => [
  ...markdownTable([`ms of CPU to plan ${LAYERS} layers`, "cases", "devices used", "median", "worst"], [...timeRows()]),
  "",
  ...markdownTable(["the shortlist beside the best, on 7–10 devices", "result"], gapRows()),
];
