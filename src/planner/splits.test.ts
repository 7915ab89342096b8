import { describe, expect, test } from "vitest";
import { isAllowed } from "../../test/support/brute-force.ts";
import {
  anatomyOf,
  awkwardCase,
  cpu,
  dice,
  engine,
  gpu,
  linked,
  node,
  questFor,
  specOf,
  surveyed,
} from "../../test/support/fleets.ts";
import { GiB, parseQuantity } from "../api/units.ts";
import { sizeFor } from "../gguf/sizing.ts";
import { canHouse, chooseHome } from "./choice.ts";
import { planHomes } from "./homes.ts";
import { renew } from "./keeping.ts";
import { explainMisfit } from "./misfit.ts";
import { Tally } from "./tally.ts";

/** 32 blocks and an output layer. */
const dense = (gibibytes, more) => anatomyOf(Array(32).fill(gibibytes / 32), more);
const withRam = (gibibytes, more) => ({ ram: { id: "cpu", allocatableBytes: gibibytes * GiB, ...more } });
const layout = (home) => home?.shards.map(({ node, device, layers }) => `${node}/${device} ${layers}`);
const spots = (home) => home?.shards.map(({ node, device }) => `${node}/${device}`).sort();
const homeOf = (nodes, anatomy, wishes) => chooseHome(questFor(linked(nodes), anatomy, wishes))?.home;

function model(key, nodes, sizingOn, spec, homes = []) {
  const problem = { reason: "SourceNotFound", message: "" };
  const finding = (sizing) => (sizing ? { sizing, hasFiles: true } : { problem });
  const findings = new Map(nodes.map(({ name }) => [name, finding(sizingOn(name))]));
  return { key, seniority: key, spec: { ...spec, source: "file:///m.gguf" }, homes, findings };
}

const modelOf = (key, nodes, anatomy, wishes, homes) =>
  model(key, nodes, () => sizeFor(anatomy, specOf(wishes)), specOf(wishes), homes);
const planOf = (nodes, ...rest) => planHomes(nodes, [modelOf("m", nodes, ...rest)]).get("m");

const awkwardCases = (count) =>
  Array.from({ length: count }, (_, seed) => [seed, awkwardCase(seed, { devices: 2 + (seed % 23), blocks: 40 })]);

describe("the choice", () => {
  test("one device comes before one node, and one node before faster ones", () => {
    const fast = (index, size) => gpu(index, size, { bytesPerSecond: 3000e9 });
    const others = [node("b", [16, 16]), node("c", [fast(0, 20)]), node("d", [fast(0, 20)])];
    expect(spots(homeOf([node("a", [30]), ...others], dense(24)))).toEqual(["a/gpu0"]);
    expect(spots(homeOf(others, dense(24)))).toEqual(["b/gpu0", "b/gpu1"]);
    expect(spots(homeOf(others, dense(32)))).toEqual(["c/gpu0", "d/gpu0"]);
  });

  test("a slow link outweighs a fast device", () => {
    const nodes = [node("a", [20]), node("b", [gpu(0, 12, { bytesPerSecond: 600e9 })]), node("c", [12])];
    const choose = (latency) => {
      const linkOf = (...ends) => ({
        latencyMicroseconds: ends.some(({ name }) => name === "b") ? latency : 200,
        bytesPerSecond: 1e9,
      });
      return spots(chooseHome(questFor(linked(nodes, linkOf), dense(24))).home);
    };
    expect([choose(200), choose(20_000)]).toEqual([
      ["a/gpu0", "b/gpu0"],
      ["a/gpu0", "c/gpu0"],
    ]);
  });

  test("a few large devices are found behind larger nodes of more devices than the engine takes", () => {
    const nodes = Array.from({ length: 40 }, (_, index) => node(`n${index}`, index < 36 ? Array(8).fill(12) : [80]));
    expect(spots(homeOf(nodes, dense(260)))).toEqual(["n36/gpu0", "n37/gpu0", "n38/gpu0", "n39/gpu0"]);
  });

  test("a node that has the RAM is found behind larger ones that have not", () => {
    const nodes = Array.from({ length: 12 }, (_, index) => node(`n${index}`, [24, 24], withRam(0.1)));
    expect(homeOf([...nodes, node("z", [16, 16], withRam(8))], dense(24)).head).toBe("z");
  });

  test("experts go to RAM before layers, and the split follows the sizes that remain", () => {
    const [nodes, moe] = [[node("a", [12, 12], withRam(64))], dense(40, { expertShare: 0.9 })];
    expect(homeOf(nodes, moe)).toBeUndefined();
    const home = homeOf(nodes, moe, { cpuOffload: "Layers" });
    expect(home).toEqual(homeOf(nodes, moe, { cpuOffload: "Experts" }));
    const [light, heavy] = home.shards;
    expect(light.layers).toBeGreaterThan(2.5 * heavy.layers);
    const movedBytes = home.cpuExperts * moe.model.layers[0].expertBytes;
    expect(heavy.hostBytes - movedBytes).toBeGreaterThan(moe.model.inputBytes);
    expect(heavy.hostBytes - movedBytes).toBeLessThan(2 * GiB);
    expect(homeOf([node("a", [12, 12], withRam(16))], moe, { cpuOffload: "Layers" })).toBeUndefined();
    const locking = [node("a", [12, 12], withRam(64, { lockableBytes: 8 * GiB }))];
    expect(homeOf(locking, moe, { cpuOffload: "Experts", mlock: true })).toBeUndefined();
  });

  test("overrides are followed, and checked", () => {
    const nodes = [node("a", [24, 24]), node("b", [48])];
    expect(layout(homeOf(nodes, dense(16), { tensorSplit: [1, 2] }))).toEqual(["a/gpu0 11", "a/gpu1 22"]);
    const named = { devices: ["b/gpu0", "a/gpu1"], tensorSplit: [30, 3] };
    expect(layout(homeOf(nodes, dense(16), named))).toEqual(["b/gpu0 30", "a/gpu1 3"]);
    expect(layout(homeOf(nodes, dense(16), { devices: ["gpu1"] }))).toEqual(["a/gpu1 33"]);
    const refusal = (wishes) => planOf(linked(nodes), dense(36), wishes).shortfall.message;
    expect(refusal({ tensorSplit: [10, 1] })).toMatch(/puts 30 layers .* on a\/gpu0, .*remove devices and tensorSplit/);
    expect(refusal({ devices: ["a/gpu7"] })).toMatch(
      /devices that it cannot have. There are a\/gpu0, a\/gpu1, b\/gpu0/,
    );
  });

  test("a split keeps to its nodeSelector", () => {
    const nodes = linked([node("a", [48]), ...["b", "c"].map((name) => node(name, [16], { labels: { rack: "1" } }))]);
    expect(spots(planOf(nodes, dense(24), { nodeSelector: { rack: "1" } }).homes[0])).toEqual(["b/gpu0", "c/gpu0"]);
  });

  test("a pinned split avoids the devices that another model depends on", () => {
    const fast = (index) => gpu(index, 20, { bytesPerSecond: 900e9 });
    const nodes = linked([node("a", [fast(0), fast(1)]), node("b", [15, 15])]);
    const { homes } = planOf(nodes, dense(32));
    const models = [modelOf("m", nodes, dense(32), {}, homes), modelOf("p", nodes, dense(22), { residency: "Pinned" })];
    expect([...planHomes(nodes, models)].map(([key, plan]) => [key, plan.homes[0]?.head])).toEqual([
      ["p", "b"],
      ["m", "a"],
    ]);
  });
});

describe("on any fleet", () => {
  test("a home fits, is kept, and does not depend on the order of discovery", () => {
    const seen = new Set();
    for (const [seed, quest] of awkwardCases(500)) {
      const choice = chooseHome(quest);
      const { shuffle } = dice(seed);
      const nodes = shuffle(quest.nodes).map((one) => ({ ...one, devices: shuffle(one.devices) }));
      expect(chooseHome({ ...quest, nodes }), `seed ${seed}`).toEqual(choice);
      expect(!choice && canHouse(quest), `seed ${seed}`).toBe(false);
      if (!choice) continue;
      const { home } = choice;
      expect(isAllowed(quest, home), `seed ${seed}`).toBe(true);
      expect(renew(home, quest.spec, quest), `seed ${seed}`).toEqual(home);
      expect(home.shards.reduce((layers, shard) => layers + shard.layers, 0)).toBe(41);
      expect(home.shards.length).toBeLessThanOrEqual(16);
      seen.add(home.cpuExperts ? "experts" : home.shards.length > 6 ? "wide" : "narrow");
    }
    expect(seen.size).toBe(3);
  });

  test("ties are not broken by the order of discovery", () => {
    const nodes = linked(Array.from({ length: 9 }, (_, index) => node(`n${index}`, [16, 16])));
    const reversed = nodes.toReversed().map((one) => ({ ...one, devices: one.devices.toReversed() }));
    for (const size of [8, 20, 70, 400]) expect(planOf(reversed, dense(size))).toEqual(planOf(nodes, dense(size)));
  });

  test("models that arrive one by one fit beside the pinned ones, and planning again moves nothing", () => {
    for (const [seed, { nodes, spec, sizingOn }] of awkwardCases(120)) {
      const { pick, between, whole } = dice(seed);
      let models = [];
      for (const key of "abcd") {
        const wishes = {
          ...spec,
          residency: pick("Pinned", "OnDemand"),
          priority: whole(0, 2),
          replicas: pick(1, 1, 2),
        };
        const small = sizeFor(dense(between(2, 30), { expertShare: pick(0, 0.9) }), wishes);
        models.push(model(key, nodes, key === "c" ? sizingOn : () => small, wishes));
        const plans = planHomes(nodes, models);
        models = models.map((planned) => ({ ...planned, homes: plans.get(planned.key).homes }));
      }
      const again = planHomes(nodes, models);
      const tally = new Tally(nodes);
      for (const residency of ["Pinned", "OnDemand"]) {
        for (const { key, homes } of models.filter((planned) => planned.spec.residency === residency)) {
          expect(again.get(key).homes, `seed ${seed}`).toEqual(homes);
          for (const home of homes) {
            expect(tally.hasRoom(home), `seed ${seed}`).toBe(true);
            tally.add(home, residency === "Pinned", true);
          }
        }
      }
    }
  });

  test("each fix that a refusal names gives the model a home", () => {
    const seen = new Set();
    const locking = questFor([node("a", [24], withRam(64, { lockableBytes: 0 }))], dense(8), { mlock: true });
    const long = questFor([node("a", [24])], dense(16), { contextLength: 65_536 });
    const cases = [...awkwardCases(300), ["locking", locking], ["long", long]];
    for (const [seed, quest] of cases.filter(([, quest]) => !chooseHome(quest))) {
      const resized = (change) => ({
        sizingOn: (name) => quest.sizingOn(name) && { footprint: quest.sizingOn(name).resize(change) },
      });
      const besideAny = (bytes) =>
        quest.nodes.map((one) => {
          const [isCpu, extra] = [one.devices[0].kind === "Cpu", { allocatableBytes: bytes }];
          const nodes = isCpu
            ? [...quest.nodes, node("new", [cpu(0, extra)], { engine: one.engine })]
            : quest.nodes.map((it) => (it === one ? { ...one, devices: [...one.devices, gpu(9, 0, extra)] } : it));
          return {
            nodes,
            tally: new Tally(nodes),
            sizingOn: (name) => quest.sizingOn(name === "new" ? one.name : name),
          };
        });
      const readings = [
        [/^lower contextLength to (\d+)$/, (tokens) => [resized({ contextLength: Number(tokens) })]],
        [/^set kvCache to (\w+)$/, (kvCache) => [resized({ kvCache })]],
        [/^set cpuOffload to (\w+)$/, (cpuOffload) => [{ spec: { ...quest.spec, cpuOffload } }]],
        [/^set split to (\w+)$/, (split) => [{ spec: { ...quest.spec, split } }]],
        [/^remove mlock$/, () => [{ spec: { ...quest.spec, mlock: false } }]],
        [/^add a device with ([\d.]+) (\w+)B available/, (size, unit) => besideAny(parseQuantity(size + unit))],
      ];
      for (const fix of explainMisfit(quest)?.fixes ?? []) {
        const [pattern, changesFor] = readings.find(([pattern]) => pattern.test(fix));
        const changes = changesFor(...pattern.exec(fix).slice(1));
        expect(
          changes.some((change) => chooseHome({ ...quest, ...change })),
          `seed ${seed}: ${fix}`,
        ).toBe(true);
        seen.add(pattern.source);
      }
    }
    expect(seen.size).toBe(6);
  });

  test("nothing is surveyed twice, and surveys end", () => {
    for (let seed = 0; seed < 30; seed++) {
      const { between, whole, pick } = dice(seed);
      const device = (_, index) => gpu(index, between(8, 24), { name: pick("X", "Y", "Z"), bytesPerSecond: undefined });
      let nodes = Array.from({ length: 3 + 2 * seed }, (_, at) =>
        node(`n${at}`, Array(whole(1, 2)).fill().map(device)),
      );
      const world = {
        speedOf: (_, { bytesPerSecond }) => bytesPerSecond ?? between(100e9, 900e9),
        linkOf: () => ({ latencyMicroseconds: whole(50, 5000), bytesPerSecond: between(1e7, 1e9) }),
      };
      const anatomy = dense(between(4, 15 + 3 * seed));
      const asked = [];
      let plan = planOf(nodes, anatomy);
      for (let round = 0; plan.surveys.length > 0; round++, plan = planOf(nodes, anatomy)) {
        expect(round, `seed ${seed}`).toBeLessThan(6);
        expect(plan).toMatchObject({ homes: [], shortfall: { reason: "Preparing" } });
        asked.push(...plan.surveys.flatMap(({ node, peers }) => peers.map((peer) => `${node} ${peer}`)));
        nodes = surveyed(nodes, plan.surveys, world);
      }
      expect(plan.homes, `seed ${seed}`).toHaveLength(1);
      expect(new Set(asked).size).toBe(asked.length);
    }
  });
});

describe("a split that stands", () => {
  const pair = linked([node("a", [16]), node("b", [16])]);
  const { homes } = planOf(pair, dense(24));

  test("moves to one device when there is one", () => {
    expect(spots(planOf(linked([...pair, node("c", [30])]), dense(24), {}, homes).homes[0])).toEqual(["c/gpu0"]);
  });

  test("stays while that device is held by a pinned model of lower priority", () => {
    const nodes = [...pair, node("c", [gpu(0, 30, { bytesPerSecond: undefined })]), node("d", [20])];
    const lower = { residency: "Pinned", priority: -1 };
    const models = [
      modelOf("m", nodes, dense(24), { residency: "Pinned" }, homes),
      modelOf("p", nodes, dense(24), lower, planOf(nodes, dense(24), lower).homes),
    ];
    expect(planHomes(nodes, models).get("m").homes).toEqual(homes);
  });

  test.each([
    [{ link: "Lost" }, "the agent of b does not answer"],
    [{ engine: engine("b2") }, "b has llama.cpp b2, and a has b1"],
    [{ engine: engine("b1", false) }, "the llama.cpp of b has no RPC backend"],
  ])("is replaced, or else names its worker: %j", (change, reason) => {
    const nodes = [pair[0], { ...pair[1], ...change }];
    const plan = planOf(nodes, dense(24), {}, homes);
    expect(plan.homes).toEqual(homes);
    expect(plan.shortfall.message).toContain(`Left out of a split: ${reason}`);
    expect(spots(planOf(linked([...nodes, node("c", [16])]), dense(24), {}, homes).homes[0])).toEqual([
      "a/gpu0",
      "c/gpu0",
    ]);
  });
});

describe("a refusal", () => {
  const refusal = (nodes, ...rest) => explainMisfit(questFor(linked(nodes), ...rest));

  test("has both figures, and the longest context that fits", () => {
    const nodes = [node("a", [24])];
    const { neededBytes, availableBytes, fixes } = refusal(nodes, dense(16), { contextLength: 65_536 });
    expect(availableBytes).toBe(24 * GiB);
    expect(neededBytes).toBe(homeOf([node("a", [99])], dense(16), { contextLength: 65_536 }).shards[0].bytes);
    expect(fixes.slice(1, 3)).toEqual(["set kvCache to q8_0", "set cpuOffload to Layers"]);
    const contextLength = Number(/contextLength to (\d+)/.exec(fixes[0])[1]);
    expect(homeOf(nodes, dense(16), { contextLength })).toBeDefined();
    expect(homeOf(nodes, dense(16), { contextLength: contextLength + 256 })).toBeUndefined();
  });

  test("counts only the memory that one split could have", () => {
    const alone = node("a", [24], { engine: engine("b1", false) });
    const broken = gpu(1, 80, { problem: "It is lost." });
    expect(refusal([alone, node("b", [16, broken]), node("c", [16])], dense(200)).availableBytes).toBe(32 * GiB);
    const many = Array.from({ length: 30 }, (_, index) => node(`n${index}`, [10]));
    expect(refusal(many, dense(200)).availableBytes).toBe(160 * GiB);
    const lone = { split: "WithinNode" };
    expect(refusal([node("a", [24]), node("b", [16, 16])], dense(200), lone).availableBytes).toBe(32 * GiB);
  });
});

test("a model that fits without its projector is told so", () => {
  const projector = { weightsBytes: 4 * GiB, patches: 1024, width: 1024, feedForwardWidth: 4096 };
  const quest = questFor([node("a", [12])], anatomyOf(Array(8).fill(1), { projector }));
  expect(explainMisfit(quest).fixes).toContain("set projector to none");
});

test("a home on a node's CPU moves to the GPU that the node has since got", () => {
  const finding = { sizing: sizeFor(anatomyOf([1, 1]), specOf()), hasFiles: true };
  const homes = [{ head: "a", shards: [{ node: "a", device: "cpu", layers: 3, bytes: GiB }] }];
  const model = { key: "m", seniority: "", spec: specOf(), homes, findings: new Map([["a", finding]]) };
  const plan = planHomes([node("a", [24], { ram: cpu(64) })], [model]).get("m");
  expect(plan.homes).toMatchObject([{ shards: [{ device: "gpu0" }] }]);
});
