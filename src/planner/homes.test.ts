import fc from "fast-check";
import { expect, test } from "vitest";
import { cpu, gpu, node, specOf } from "../../test/support/fleets.ts";
import { GiB } from "../api/units.ts";
import { planHomes } from "./homes.ts";

/** A model that takes just its weights, and cannot be split. */
function model(key, size, spec = {}, { on = ["a"], homes = [] } = {}) {
  const footprint = {
    units: [{ weightsBytes: size * GiB, expertBytes: 0, idleBytes: 0, kvBytes: 0 }],
    ...{ inputBytes: 0, tiedBytes: 0, engineBytes: 0, stagingBytes: 0, streamingBytes: 0 },
    ...{ workerBytes: 0, lastWorkerBytes: 0, activationBytes: 0, logitRowBytes: 0 },
    computeBytes: { Cpu: 0, Gpu: 0 },
    logitsBytes: { Cpu: 0, Gpu: 0 },
    extras: [],
    excessBytes: {},
    isCertain: true,
  };
  const finding = { sizing: { context: 256, footprint, resize: () => footprint }, hasFiles: false };
  return {
    key,
    seniority: key,
    spec: specOf(spec),
    homes: homes.map((head) => ({ head, shards: [{ node: head, device: "gpu0", layers: 1, bytes: size * GiB }] })),
    findings: new Map(on.map((name) => [name, finding])),
  };
}

const PINNED = { residency: "Pinned" };
const places = (plan) => plan.homes.map(({ shards: [{ node, device }] }) => `${node}/${device}`);
const where = (nodes, models) =>
  Object.fromEntries([...planHomes(nodes, models)].map(([key, plan]) => [key, places(plan).join()]));

test("on-demand models spread out, and then oversubscribe", () => {
  expect(where([node("a", [8, 8])], [model("m1", 6), model("m2", 6), model("m3", 6)])).toEqual({
    m1: "a/gpu0",
    m2: "a/gpu1",
    m3: "a/gpu0",
  });
});

test("pinned models never oversubscribe, and the rest must fit beside them", () => {
  const plans = planHomes(
    [node("a", [8])],
    [model("p1", 5, PINNED), model("p2", 5, PINNED), model("small", 3), model("large", 4)],
  );
  expect(["p1", "p2", "small", "large"].map((key) => plans.get(key).homes.length)).toEqual([1, 0, 1, 0]);
  expect(plans.get("large").shortfall.message).toMatch(
    /needs an estimated 4 GiB .* available is 3 GiB on a\/gpu0, beside 5 GiB of pinned/,
  );
});

test("a pinned model avoids the device that another model depends on", () => {
  expect(
    where([node("a", [24]), node("b", [8])], [model("big", 22, {}, { homes: ["a"] }), model("pin", 6, PINNED)]),
  ).toEqual({ big: "a/gpu0", pin: "b/gpu0" });
});

test("a GPU is preferred to an emptier CPU", () => {
  expect(where([node("a", [cpu(100)]), node("b", [8])], [model("m", 7)])).toEqual({ m: "b/gpu0" });
});

test("a local file is placed only where it is, once every node has looked", () => {
  const [nodes, local] = [[node("a", [8]), node("b", [24])], model("m", 4, { source: "file:///m.gguf" })];
  expect(planHomes(nodes, [local]).get("m")).toMatchObject({
    homes: [],
    inspectors: ["a", "b"],
    shortfall: { reason: "Preparing" },
  });
  local.findings.set("b", { problem: { reason: "SourceNotFound", message: "" } });
  expect(where(nodes, [local])).toEqual({ m: "a/gpu0" });
});

test("a home stays through a short absence, moves after a long one, and stays if there is nowhere else", () => {
  const housed = [model("m", 4, {}, { on: ["b"], homes: ["a"] })];
  expect(where([node("a", [8], { link: "Awaited" }), node("b", [8])], housed)).toEqual({ m: "a/gpu0" });
  expect(where([node("a", [8], { link: "Lost" }), node("b", [8])], housed)).toEqual({ m: "b/gpu0" });
  expect(where([node("a", [8], { link: "Lost" }), node("b", [2])], housed)).toEqual({ m: "a/gpu0" });
});

test("replicas take different nodes first, and say when there are too few devices", () => {
  const nodes = [node("a", [80, 80]), node("b", [8])];
  expect(where(nodes, [model("m", 4, { replicas: 2 })])).toEqual({ m: "a/gpu0,b/gpu0" });
  expect(planHomes(nodes, [model("m", 4, { replicas: 4 })]).get("m").shortfall.message).toBe(
    "Only 3 of 4 replicas have a device with room.",
  );
});

test("every home fits beside the pinned ones, and planning again moves nothing", () => {
  const sizes = fc.array(fc.integer({ min: 1, max: 24 }), { minLength: 1, maxLength: 3 });
  const spec = fc.record({
    residency: fc.constantFrom("OnDemand", "Pinned"),
    priority: fc.nat(2),
    replicas: fc.integer({ min: 1, max: 3 }),
  });
  const property = fc.property(
    sizes,
    sizes,
    fc.array(fc.tuple(fc.integer({ min: 1, max: 20 }), spec), { maxLength: 8 }),
    (a, b, wishes) => {
      const nodes = [node("a", a), node("b", b)];
      const models = wishes.map(([size, wish], index) => model(`m${index}`, size, wish));
      const plans = planHomes(nodes, models);
      for (const { name, devices } of nodes) {
        for (const { id, allocatableBytes } of devices) {
          const sizesOf = (residency) =>
            models
              .filter(
                ({ key, spec }) => spec.residency === residency && places(plans.get(key)).includes(`${name}/${id}`),
              )
              .map(({ key }) => plans.get(key).homes[0].shards[0].bytes);
          expect(
            sizesOf("Pinned").reduce((x, y) => x + y, 0) + Math.max(0, ...sizesOf("OnDemand")),
          ).toBeLessThanOrEqual(allocatableBytes);
        }
      }
      expect(
        where(
          nodes,
          models.map((planned) => ({ ...planned, homes: plans.get(planned.key).homes })),
        ),
      ).toEqual(where(nodes, models));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("a pinned model takes another's room only once its files are there", () => {
  const [working, pinned] = [model("working", 5, {}, { homes: ["a"] }), model("pinned", 5, PINNED)];
  expect(where([node("a", [8])], [working, pinned])).toEqual({ working: "a/gpu0", pinned: "a/gpu0" });
  pinned.findings.get("a").hasFiles = true;
  expect(where([node("a", [8])], [working, pinned])).toEqual({ working: "", pinned: "a/gpu0" });
});

test("a download ends up on the only node that can reach its source, and stays there", () => {
  const nodes = [node("a", [8]), node("b", [16]), node("c", [16])];
  const { findings: answers, ...wanted } = model("m", 4);
  for (const name of "bc") answers.set(name, { problem: { reason: "DownloadFailed", message: "" } });
  let plan = { homes: [], inspectors: [] };
  const history = Array.from({ length: 12 }, () => {
    const asked = [...plan.inspectors, ...plan.homes.map(({ head }) => head)];
    const findings = new Map(asked.map((name) => [name, answers.get(name)]));
    plan = planHomes(nodes, [{ ...wanted, homes: plan.homes, findings }]).get("m");
    return places(plan).join();
  });
  expect(history.slice(-4)).toEqual(Array(4).fill("a/gpu0"));
});

test("a device that cannot be read gets no new home", () => {
  const broken = node("a", [gpu(0, 80, { problem: "It is lost." })]);
  expect(where([broken, node("b", [8])], [model("m", 4)])).toEqual({ m: "b/gpu0" });
  expect(planHomes([broken], [model("m", 4)]).get("m").shortfall.reason).toBe("DeviceFailed");
});
