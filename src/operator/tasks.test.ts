import { setImmediate as turn } from "node:timers/promises";
import { expect, test } from "vitest";
import { gpu, specOf } from "../../test/support/fleets.ts";
import { homeOn, SLOT_GIB } from "../../test/support/pools.ts";
import { homeKey } from "../api/model-placement.ts";
import { planCluster } from "./plan.ts";
import { TaskReconciler } from "./task-reconciler.ts";
import { findTargets } from "./task-targets.ts";

const metadataOf = (name) => ({ name, namespace: "default", uid: name, generation: 1 });
const taskOf = (spec) => ({ metadata: metadataOf("task"), spec });
const placed = (name, spot, move) => ({
  metadata: metadataOf(name),
  spec: specOf(),
  status: {
    observedGeneration: 1,
    homes: [homeOn(spot)],
    move,
    conditions: [{ type: "Ready", status: "True", observedGeneration: 1 }],
  },
});
const MOVE = { phase: "Preparing", from: "a/gpu0", to: homeOn("b/gpu0"), reason: "", since: new Date().toISOString() };

/** The task's last status. `answer` plays the agents, and may change the placements. */
async function outcomeOf(spec, answer) {
  const task = taskOf(spec);
  const placements = new Map(["x", "y"].map((name) => [`default/${name}`, placed(name, "a/gpu0")]));
  const link = { state: "Connected", runTask: (request) => turn().then(() => answer(request, placements)) };
  const cluster = {
    tasks: { get: () => task },
    placements: { get: (key) => placements.get(key), list: () => [...placements.values()] },
    links: new Map(["a", "b"].map((node) => [node, link])),
    kube: { writeStatus: (_kind, _task, status) => (task.status = status) },
  };
  const reconciler = new TaskReconciler(cluster, () => undefined);
  for (let round = 0; round < 100 && !task.status?.finishedAt; round++, await turn())
    await reconciler.reconcile("task");
  return task.status;
}

const SPECS = [
  ...["Load", "Switch", "Prewarm"].map((action) => ({ action, model: "x" })),
  { action: "Benchmark", models: ["x", "y"] },
];

test.each(SPECS)("a $action starts again when its home moves", async (spec) => {
  const status = await outcomeOf(spec, ({ uid, home }, placements) => {
    if (uid !== "x" || home === "b/gpu0") return { unloaded: [], swapMilliseconds: 1, loadMilliseconds: 1 };
    placements.set("default/x", placed("x", "b/gpu0"));
    throw new Error("It was changed or removed while the request waited.");
  });
  expect(status.phase).toBe("Succeeded");
  expect(JSON.stringify(status.result)).toContain('"node":"b"');
});

test.each([
  ["stays", () => "a/gpu0", 1],
  ["keeps moving", (tries) => `b/gpu${tries}`, 4],
])("a task fails if it fails at a home that %s", async (_, spotAfter, expectedTries) => {
  let tries = 0;
  const { phase } = await outcomeOf(SPECS[0], (_request, placements) => {
    placements.set("default/x", placed("x", spotAfter(++tries)));
    throw new Error("No memory.");
  });
  expect([phase, tries]).toEqual(["Failed", expectedTries]);
});

test.each(SPECS.slice(2))("a $action says that an agent is too old for it", async (spec) => {
  const { progress } = await outcomeOf(spec, () => {
    throw new Error("Error deserializing request: Unrecognized enum value 3 for enum TaskRequest_Action");
  });
  expect(progress).toMatch(/too old.*Upgrade/);
});

test("a benchmark keeps to its device", () => {
  const placements = [placed("p", "a/gpu0"), placed("q", "a/gpu0"), placed("x", "a/gpu1"), placed("y", "a/gpu1")];
  const find = (more) => findTargets(taskOf({ action: "Benchmark", device: "gpu1", ...more }), placements);
  expect(find().start.map(({ home }) => homeKey(home))).toEqual(["a/gpu1", "a/gpu1"]);
  expect(find({ models: ["p", "x"] }).fail).toMatch(/default\/p has no home on the device gpu1/);
});

function plan({ tasks = [], phase = "Resident", previous } = {}) {
  const hardware = { devices: [gpu(0, SLOT_GIB)], engines: [], links: [] };
  const reports = {
    a: {
      models: [{ uid: "x", generation: 1, homes: [{ key: "a/gpu0", phase }] }],
      traffic: { uses: [{ uid: "x", home: "a/gpu0", restSeconds: 0 }], rivalries: [] },
    },
    b: { models: [] },
  };
  const snapshot = {
    placements: [placed("x", "a/gpu0", MOVE)],
    nodes: ["a", "b"].map((name) => ({ metadata: { name }, spec: { cordoned: false } })),
    links: new Map(["a", "b"].map((name) => [name, { state: "Connected", report: { ...hardware, ...reports[name] } }])),
  };
  return planCluster({ ...snapshot, tasks, labelsOf: () => ({}), loads: new Map(), now: Date.now() }, previous);
}

test("a node whose agent reports no traffic is not taken for idle", () => {
  expect([...plan().nodes.values()].map(({ hidesTraffic }) => hidesTraffic)).toEqual([false, true]);
});

test.each([{ model: "x" }, {}, { node: "b" }])("an Unload of %o ends a move, and waits for that", (what) => {
  const task = taskOf({ action: "Unload", ...what });
  expect(findTargets(task, [placed("x", "a/gpu0", MOVE)])).toHaveProperty("wait");
  const moves = [[], [task]].map((tasks) => plan({ tasks }).placements.get("x").move);
  expect(moves.map(({ phase }) => phase)).toEqual(["Preparing", "Abandoned"]);
  expect(findTargets(task, [placed("x", "a/gpu0", moves[1])])).toHaveProperty("start");
});

test("a home counts as unloaded until it is loaded again", () => {
  const previous = plan({ tasks: [taskOf({ action: "Unload" })] });
  const unloaded = (phase) => [...plan({ phase, previous }).placements.get("x").unloaded];
  expect([unloaded("Warm"), unloaded("Resident")]).toEqual([["a/gpu0"], []]);
});
