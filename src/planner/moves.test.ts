import { expect, test } from "vitest";
import { cpu, gpu, node } from "../../test/support/fleets.ts";
import { HAS_FILES, homeOn, poolModel, SIZING, SLOT_GIB } from "../../test/support/pools.ts";
import { homeKey } from "../api/model-placement.ts";
import { ANSWER_MS } from "./destination.ts";
import { planHomes } from "./homes.ts";
import { MOST_MOVES, planMoves } from "./moves.ts";

const NOW = Date.parse("2030-01-01T00:00:00Z");
const slot = (name, more) => node(name, [SLOT_GIB], more);
const TWO = [slot("a"), slot("b")];
const thrash = (more) => ({ spot: "a/gpu0", models: ["default/x", "default/y"], swaps: 3, seconds: 4, ...more });
const rivals = (more) => ["x", "y"].map((key) => poolModel(key, "a/gpu0", { rest: 0, ...more }));

function started(nodes, models, thrashes = [thrash()], now = NOW) {
  const { plans } = planMoves(nodes, models, thrashes, now);
  return [...plans]
    .filter(([, { move }]) => move?.phase === "Preparing")
    .map(([key, { move }]) => `${key} ${homeKey(move.to)}`);
}

/** The plan for x, which is on its way to b. */
function advanced(nodes, { others = [], now = NOW + 1000, ...more } = {}) {
  const { move } = planMoves(TWO, rivals(), [thrash()], NOW).plans.get("x");
  const models = [poolModel("x", "a/gpu0", { rest: 0, move, ...more }), rivals()[1], ...others];
  return planMoves(nodes, models, [thrash()], now).plans.get("x");
}

test("one of two rivals starts for an idle device, and keeps its home meanwhile", () => {
  const models = [...rivals(), poolModel("idle", "b/gpu0")];
  expect(started(TWO, models)).toEqual(["x b/gpu0"]);
  const { homes, move } = planMoves(TWO, models, [thrash()], NOW).plans.get("x");
  expect(homes).toEqual([homeOn("a/gpu0")]);
  expect(move.reason).toContain("with default/y 3 times in about 4s on a/gpu0");
  expect(started([node("a", [SLOT_GIB, SLOT_GIB])], rivals())).toEqual(["x a/gpu1"]);
});

test("a rival of another namespace is not named", () => {
  const models = [rivals()[0], { ...rivals()[1], name: "secret/y" }];
  const { move } = planMoves(TWO, models, [thrash({ models: ["default/x", "secret/y"] })], NOW).plans.get("x");
  expect(move.reason).toContain("a model of another namespace");
});

test.each([
  ["is busy", slot("b"), [poolModel("z", "b/gpu0", { rest: 0 })]],
  ["is cordoned", slot("b", { cordoned: true })],
  ["reports no traffic", slot("b", { hidesTraffic: true })],
  ["is awaited", slot("b", { link: "Awaited" })],
  ["has failed", node("b", [gpu(0, SLOT_GIB, { problem: "Gone." })])],
  ["is a CPU", node("b", [cpu(64)])],
  ["is much slower", node("b", [gpu(0, SLOT_GIB, { bytesPerSecond: 200e9 })])],
  ["is too small", node("b", [4])],
  ["is full of pinned models", slot("b"), [poolModel("z", "b/gpu0", { spec: { residency: "Pinned" } })]],
])("nothing moves to a device that %s", (_, destination, others = []) => {
  expect(started([slot("a"), destination], [...rivals(), ...others])).toEqual([]);
});

test.each([
  ["a nodeSelector", { spec: { nodeSelector: { zone: "a" } } }],
  ["devices", { spec: { devices: ["a/gpu0"] } }],
  ["being pinned", { spec: { residency: "Pinned" } }],
  ["a replica there", { homes: [homeOn("a/gpu0"), homeOn("b/gpu0")] }],
  [
    "a missing file",
    {
      findings: new Map([
        ["a", HAS_FILES],
        ["b", { problem: { reason: "SourceNotFound" } }],
      ]),
    },
  ],
  ["being split", { homes: [{ head: "a", shards: [...homeOn("a/gpu1").shards, ...homeOn("a/gpu0").shards] }] }],
  ["having been unloaded", { unloaded: new Set(["a/gpu0"]) }],
  ["a recent move", { move: { phase: "Done", to: homeOn("a/gpu0"), since: new Date(NOW - 10_000).toISOString() } }],
])("a model is held by %s, so its rival goes", (_, tie) => {
  const models = [poolModel("x", "a/gpu0", { rest: 0, ...tie }), rivals()[1]];
  expect(started([slot("a", { labels: { zone: "a" } }), slot("b")], models)).toEqual(["y b/gpu0"]);
});

test("a device's models must rest for longer than the swaps span, unless there is room beside them", () => {
  const models = [...rivals(), poolModel("z", "b/gpu0", { rest: 20 })];
  expect(started(TWO, models, [thrash({ seconds: 10 })])).toEqual(["x b/gpu0"]);
  expect(started(TWO, models, [thrash({ seconds: 20 })])).toEqual([]);
  expect(started([slot("a"), node("b", [2 * SLOT_GIB])], models, [thrash({ seconds: 20 })])).toEqual(["x b/gpu0"]);
});

test("a few nodes at a time are asked for the file, and one that has it beats one that must fetch it", () => {
  const nodes = [..."abcdef"].map((name) => slot(name));
  const inspectors = (findings) =>
    planMoves(nodes, rivals({ findings: new Map(findings) }), [thrash()], NOW)
      .plans.get("x")
      .inspectors.join("");
  const lacking = [..."bcd"].map((name) => [name, { problem: { reason: "SourceNotFound" } }]);
  expect(inspectors([["a", HAS_FILES]])).toBe("abcd");
  expect(inspectors([["a", HAS_FILES], ...lacking])).toBe("abcdef");

  const remote = [
    ["a", HAS_FILES],
    ["b", { sizing: SIZING, hasFiles: false }],
  ];
  expect(started(nodes, rivals({ findings: new Map(remote) }))).toEqual(["x b/gpu0"]);
  expect(started(nodes, rivals({ findings: new Map([...remote, ["c", HAS_FILES]]) }))).toEqual(["x c/gpu0"]);
});

test("the home changes only once the new one is loaded", () => {
  expect(advanced(TWO)).toMatchObject({ homes: [homeOn("a/gpu0")], move: { phase: "Preparing" } });
  expect(advanced(TWO, { arrival: { isLoaded: true } })).toMatchObject({
    homes: [homeOn("b/gpu0")],
    move: { phase: "Done" },
  });
});

test("a new leader, which has heard from no agent, lets a move stand", () => {
  const awaited = TWO.map((each) => ({ ...each, link: "Awaited" }));
  expect(advanced(awaited, { on: [] }).move.phase).toBe("Preparing");
});

test.each([
  ["fails to load it", TWO, { arrival: { problem: "No memory." } }, /No memory/, 1],
  ["is lost", [slot("a"), slot("b", { link: "Lost" })], {}, /does not answer/, 1],
  ["is deleted", [slot("a")], {}, /is gone/, 1],
  ["never gets ready", TWO, { now: NOW + 3_600_000 }, /not ready within 60m/, 1],
  ["is cordoned", [slot("a"), slot("b", { cordoned: true })], { arrival: { isLoaded: true } }, /cordoned/, undefined],
  ["gets busy", TWO, { others: [poolModel("z", "b/gpu0", { rest: 0 })] }, /is busy/, undefined],
])("a move is abandoned if its destination %s", (_, nodes, more, problem, failures) => {
  const { homes, move } = advanced(nodes, more);
  expect(homes).toEqual([homeOn("a/gpu0")]);
  expect([move.phase, move.failures]).toEqual(["Abandoned", failures]);
  expect(move.problem).toMatch(problem);
});

test.each([
  [{ unloaded: new Set(["a/gpu0"]) }, "A task unloaded it."],
  [{ unloaded: new Set(["b/gpu0"]) }, "A task unloaded it."],
  [{ rest: undefined }, "It is no longer in use."],
])("a move that is no longer wanted is abandoned, and is no failure: %o", (more, problem) => {
  const { move } = advanced(TWO, more);
  expect([move.phase, move.problem, move.failures]).toEqual(["Abandoned", problem, undefined]);
});

test("after a failure come other nodes, then other devices, then the oldest failure", () => {
  const nodes = [slot("a"), node("b", [SLOT_GIB, SLOT_GIB]), slot("c")];
  const findings = new Map(Object.entries({ a: HAS_FILES, b: HAS_FILES, c: { sizing: SIZING, hasFiles: false } }));
  const held = poolModel("y", "a/gpu0", { rest: 0, spec: { devices: ["a/gpu0"] } });
  let [move, now] = [undefined, NOW];
  const step = (arrival) => {
    const models = [poolModel("x", "a/gpu0", { rest: 0, findings, move, arrival }), held];
    ({ move } = planMoves(nodes, models, [thrash()], (now += 1_800_000)).plans.get("x"));
  };
  const tried = Array.from({ length: 5 }, () => {
    step();
    step({ problem: "The disk is full." });
    return homeKey(move.to);
  });
  expect(tried).toEqual(["b/gpu0", "c/gpu0", "b/gpu1", "b/gpu0", "c/gpu0"]);
});

test("a move waits briefly for the nodes that were asked, and silent ones make way for others", () => {
  const nodes = [..."abcde"].map((name) => slot(name));
  const { plans } = planMoves(nodes, rivals({ on: ["a"] }), [thrash()], NOW);
  const heard = (x, y) =>
    Object.entries({ x, y }).map(([key, on]) =>
      poolModel(key, "a/gpu0", {
        rest: 0,
        on: [...on],
        askedAt: plans.get(key).askedAt,
        spec: { priority: key === "x" ? 0 : 1 },
      }),
    );
  const after = (milliseconds, models) => started(nodes, models, [thrash()], NOW + milliseconds);
  expect(after(100, heard("ac", "ab"))).toEqual([]);
  expect(after(100, heard("a", "ab"))).toEqual([]);
  expect(after(100, heard("ab", "ab"))).toEqual(["x b/gpu0"]);
  expect(planMoves(nodes, heard("ac", "a"), [thrash()], NOW + 100).wakeAt).toBe(NOW + ANSWER_MS);
  expect(after(ANSWER_MS, heard("ac", "a"))).toEqual(["x c/gpu0"]);
  expect(planMoves(nodes, heard("a", "a"), [thrash()], NOW + ANSWER_MS).plans.get("x").inspectors).toContain("e");
});

test("each failure doubles the wait for the next try", () => {
  const move = { phase: "Abandoned", to: homeOn("b/gpu0"), since: new Date(NOW).toISOString(), failures: 3 };
  expect(planMoves(TWO, rivals({ move }), [thrash()], NOW).wakeAt).toBe(NOW + 160_000);
  expect(started(TWO, rivals({ move }), [thrash()], NOW + 159_000)).toEqual([]);
  expect(started(TWO, rivals({ move }), [thrash()], NOW + 160_000)).toEqual(["x b/gpu0"]);
});

test("a report from before a home left moves nothing more", () => {
  const models = [...rivals(), poolModel("left", "c/gpu0")];
  expect(started(TWO, models, [thrash(), thrash({ models: ["default/x", "default/left"] })])).toEqual([]);
});

test("moves at once are few, and never share a slot", () => {
  const crowd = (idle) => {
    const [busy, free] = [20, idle].map((length, kind) => Array.from({ length }, (_, index) => `n${kind}-${index}`));
    const on = [...busy, ...free];
    const models = busy.flatMap((name) =>
      ["x", "y"].map((key) => poolModel(key + name, `${name}/gpu0`, { rest: 0, on })),
    );
    const thrashes = busy.map((name) =>
      thrash({ spot: `${name}/gpu0`, models: [`default/x${name}`, `default/y${name}`] }),
    );
    return started(
      on.map((name) => slot(name)),
      models,
      thrashes,
    ).map((text) => text.split(" ")[1]);
  };
  expect(crowd(2)).toEqual(["n1-0/gpu0", "n1-1/gpu0"]);
  expect(new Set(crowd(20)).size).toBe(MOST_MOVES);
});

test("a model in use that loses its home goes where it will not have to swap", () => {
  const on = [..."abc"];
  const others = [
    poolModel("busy", "b/gpu0", { rest: 0, on }),
    ...["p", "q"].map((key) => poolModel(key, "c/gpu0", { on })),
  ];
  const headAfter = (a, rest) =>
    planHomes([slot("a", a), slot("b"), slot("c")], [poolModel("x", "a/gpu0", { rest, on }), ...others]).get("x")
      .homes[0].head;
  expect([headAfter({ cordoned: true }, 0), headAfter({ link: "Lost" }), headAfter({ cordoned: true })]).toEqual([
    "c",
    "c",
    "b",
  ]);
});
