import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { BerthError } from "../../api/errors.ts";
import { Arbiter } from "./arbiter.ts";

const POLICY = {
  maxWaitMs: 100,
  drainTimeoutMs: 50_000,
  loadTimeoutMs: 1000,
  queueTimeoutMs: 60_000,
  maxQueued: 100,
  maxPrimed: 2,
  cores: 2,
};
const TERMS = { devices: ["cpu"], pinned: false, priority: 0, idleTimeoutMs: 1e9, slots: 2, contextTokens: 100 };
const SILENT = { loaded() {}, stopped() {}, failed() {} };
const after = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

/** An arbiter over pretend engines, which keep their own account of memory and note every broken promise. */
function simulate(capacity, models, policy = {}) {
  const world = { runs: new Set(), violations: [], loads: [], traces: [], saves: [], revisions: models.map(() => 0) };
  const take = (run, claim) => {
    run.held = claim;
    for (const [device, bytes] of Object.entries(capacity)) {
      if ([...world.runs].reduce((total, { held }) => total + (held[device] ?? 0), 0) > bytes)
        world.violations.push(`${device} is overdrawn`);
    }
  };
  const createRun = (
    { loadMs = 10, stopMs = 5, saveMs = 0, restoreMs = 0, fails, overshoots, gather, ...terms },
    name,
  ) => {
    const run = { name, held: {}, leases: new Set() };
    run.ended = new Promise((resolve) => (run.die = resolve));
    run.prime = () => (take(run, terms.primedClaim), after(5).then(() => !overshoots));
    run.gather = gather;
    run.pause = (isPaused) => (run.isPaused = isPaused);
    run.loaded = (load) => world.traces.push(load);
    if (restoreMs) run.restore = () => after(restoreMs);
    if (saveMs) run.save = () => (world.saves.push(name), after(saveMs));
    run.load = () => {
      take(run, terms.claim);
      world.loads.push(name);
      return after(loadMs).then(() => (fails ? new Promise(() => run.die("it failed")) : (run.isReady = true)));
    };
    run.stop = async () => {
      if ([...run.leases].some(({ cut }) => !cut.aborted)) world.violations.push(`${name} was evicted under a lease`);
      run.isReady = false;
      run.die("it was stopped");
      await after(stopMs);
      world.runs.delete(run);
    };
    if ([...world.runs].some((other) => other.name === name)) world.violations.push(`${name} runs twice`);
    world.runs.add(run);
    return run;
  };
  // With `readMs` the devices have a driver that takes that long to answer, and otherwise they are quotas.
  const never = policy.readMs === undefined ? Infinity : -Infinity;
  const views = Object.entries(capacity).map(([id, capacityBytes]) => ({
    id,
    capacityBytes,
    outsideBytes: 0,
    measuredAt: never,
    answeredAt: never,
  }));
  const measure = async (device) => {
    const measuredAt = performance.now();
    await after(policy.readMs);
    Object.assign(
      views.find(({ id }) => id === device),
      { measuredAt, answeredAt: performance.now() },
    );
  };
  const arbiter = new Arbiter({ views: () => views, measure }, { ...POLICY, ...policy }, SILENT);
  const define = () =>
    arbiter.define(
      models.map((model, index) => ({
        id: `m${index}`,
        revision: `${world.revisions[index]}`,
        terms: { ...TERMS, name: `m${index}`, ...model },
        createRun: () => createRun(model, `m${index}`),
      })),
    );
  define();

  /** Resolves with "served", or with the code of the refusal. */
  const ask = async (index, { holdMs = 10, tokens = 1, cancelMs, recount } = {}) => {
    const cancel = new AbortController();
    if (cancelMs !== undefined) setTimeout(() => cancel.abort(), cancelMs);
    const lease = await arbiter
      .acquire(`m${index}`, { tokens, recount, signal: cancel.signal })
      .catch((error) => error);
    if (lease instanceof Error) return lease.code;
    if (lease.run.name !== `m${index}` || !(lease.run.isReady || lease.cut.aborted))
      world.violations.push("a lease on the wrong engine");
    const holders = [...lease.run.leases.add(Object.assign(lease, { tokens }))];
    const isOverfull =
      holders.length > 1 &&
      !recount &&
      holders.reduce((total, holder) => total + holder.tokens, 0) > TERMS.contextTokens;
    if (holders.length > TERMS.slots || isOverfull) world.violations.push("too many leases");
    await after(holdMs);
    lease.run.leases.delete(lease);
    lease.release();
    return lease.cut.reason?.code ?? "served";
  };
  const resident = () =>
    arbiter
      .list()
      .filter(({ phase }) => phase === "resident")
      .map(({ id }) => id);
  return { ...world, arbiter, define, ask, resident };
}

async function finish(work, milliseconds = 1000) {
  const result = Promise.race([work, after(milliseconds).then(() => "unfinished")]);
  await vi.advanceTimersByTimeAsync(milliseconds);
  return result;
}

const sized = (...sizes) => sizes.map((gpu) => ({ claim: { gpu } }));

test("simultaneous requests share one load", async () => {
  const { ask, loads } = simulate({ gpu: 10 }, sized(6));
  expect(await finish(Promise.all(Array.from({ length: 10 }, () => ask(0))))).toEqual(Array(10).fill("served"));
  expect(loads).toEqual(["m0"]);
});

test("a split evicts nothing until the other nodes have agreed, and lets them go if its request does", async () => {
  let gather = () => Promise.reject(new BerthError("node_unreachable", ""));
  const split = { claim: { gpu: 6 }, gathers: true, gather: () => gather() };
  const { ask, resident, runs } = simulate({ gpu: 10 }, [...sized(6), split]);
  await finish(ask(0));
  expect(await finish(ask(1))).toBe("node_unreachable");
  gather = () => after(500);
  expect(await finish(ask(1, { cancelMs: 100 }))).toBe("answer_cut");
  expect([resident(), runs.size]).toEqual([["m0"], 1]);
  expect(await finish(ask(1))).toBe("served");
  expect(resident()).toEqual(["m1"]);
});

test("the victim is the one of lowest priority, and then the one used longest ago", async () => {
  const { ask, resident } = simulate({ gpu: 9 }, [{ claim: { gpu: 3 }, priority: 1 }, ...sized(3, 3, 3)]);
  for (const index of [0, 1, 2, 1, 3]) await finish(ask(index));
  expect(resident()).toEqual(["m0", "m1", "m3"]);
});

test("a busy model yields after the maximum wait, and at once to a higher priority", async () => {
  for (const [priority, least, most] of [
    [0, 100, 140],
    [1, 0, 40],
  ]) {
    const { ask } = simulate({ gpu: 10 }, [{ claim: { gpu: 6 } }, { claim: { gpu: 6 }, priority }]);
    for (let turn = 0; turn < 90; turn++) void after(turn * 6).then(() => ask(0));
    await vi.advanceTimersByTimeAsync(200);
    const askedAt = performance.now();
    const waitedMs = await finish(ask(1, { holdMs: 0 }).then(() => performance.now() - askedAt));
    expect(waitedMs).toBeGreaterThanOrEqual(least);
    expect(waitedMs).toBeLessThanOrEqual(most);
  }
});

test("a drain is called off when the request that it was for leaves", async () => {
  const { ask, loads } = simulate({ gpu: 10 }, sized(6, 6));
  const outcomes = Promise.all([ask(0, { holdMs: 600 }), ask(1, { cancelMs: 300 }), after(200).then(() => ask(0))]);
  expect(await finish(outcomes)).toEqual(["served", "answer_cut", "served"]);
  expect(loads).toEqual(["m0"]);
});

test("a small model uses spare memory while a large one waits, but never the memory that it waits for", async () => {
  const { ask, loads } = simulate({ gpu: 10 }, sized(5, 8, 3, 2));
  await finish(
    Promise.all([ask(0, { holdMs: 500 }), ...[1, 2, 3].map((index) => after(20 + index).then(() => ask(index)))]),
  );
  expect(loads).toEqual(["m0", "m3", "m1", "m2"]);
});

test("a claim that spans devices evicts on each", async () => {
  const { ask, resident } = simulate({ x: 10, y: 10 }, [
    { claim: { x: 6 } },
    { claim: { y: 6 } },
    { claim: { y: 2 } },
    { claim: { x: 6, y: 6 } },
  ]);
  for (const index of [0, 1, 2, 3]) await finish(ask(index));
  expect(resident()).toEqual(["m2", "m3"]);
});

test("a model that cannot fit beside the pinned ones is refused, and evicts nothing", async () => {
  const { ask, resident } = simulate({ gpu: 10 }, [{ claim: { gpu: 5 }, pinned: true }, ...sized(4, 6)]);
  await finish(ask(1));
  expect(await finish(ask(2), 1)).toBe("model_does_not_fit");
  expect(resident()).toEqual(["m0", "m1"]);
});

test("primed engines give way before any loaded model, and come back when there is room", async () => {
  const { ask, arbiter } = simulate({ gpu: 10 }, [...sized(5, 5), { claim: { gpu: 5 }, primedClaim: { gpu: 1 } }]);
  const phases = () => arbiter.list().map(({ phase }) => phase);
  await finish(ask(0));
  expect(phases()).toEqual(["resident", "unloaded", "primed"]);
  await finish(ask(1));
  expect(phases()).toEqual(["resident", "resident", "unloaded"]);
  await finish(arbiter.unload("m0", false, new AbortController().signal));
  expect(phases()).toEqual(["unloaded", "resident", "primed"]);
});

test("the engine that is primed is that of the model which usually comes next, not the one used last", async () => {
  const models = sized(7, 7, 7, 7).map((model) => ({ ...model, primedClaim: { gpu: 1 } }));
  const { ask, traces } = simulate({ gpu: 10 }, models, { maxPrimed: 1 });
  for (let turn = 0; turn < 12; turn++) await finish(ask(turn % 4));
  // A newcomer that was not primed ahead has to wait for that before anything is evicted.
  expect(traces.slice(5).map(({ milliseconds }) => milliseconds.queue)).toEqual(Array(7).fill(0));
});

test("no engine is primed beside an answer on the CPU, and two are while a request waits for one", async () => {
  const models = sized(7, 7, 7).map((model) => ({ ...model, primedClaim: { gpu: 1 } }));
  const { ask, arbiter } = simulate({ gpu: 10 }, models);
  const phasesAfter = async (milliseconds) => {
    await vi.advanceTimersByTimeAsync(milliseconds);
    return arbiter.list().map(({ phase }) => phase);
  };
  void ask(0, { holdMs: 60 });
  await vi.advanceTimersByTimeAsync(20);
  void ask(1);
  expect(await phasesAfter(49)).toEqual(["resident", "unloaded", "unloaded"]);
  expect(await phasesAfter(2)).toEqual(["resident", "priming", "priming"]);
  expect(await phasesAfter(25)).toEqual(["unloaded", "resident", "primed"]);
});

test("a priming stands back while an answer needs the cores", async () => {
  const { ask, runs } = simulate({ gpu: 10 }, [{ claim: { gpu: 7 } }, { claim: { gpu: 7 }, primedClaim: { gpu: 1 } }]);
  const isPaused = () => [...runs].find(({ name }) => name === "m1").isPaused;
  await finish(ask(0), 42);
  void ask(0, { holdMs: 1 });
  await vi.advanceTimersByTimeAsync(0);
  expect(isPaused()).toBe(true);
  await vi.advanceTimersByTimeAsync(1);
  expect(isPaused()).toBe(false);
});

test("the longest queue is served first, until another has waited the maximum", async () => {
  for (const [holdMs, order] of [
    [30, ["m0", "m2", "m1"]],
    [200, ["m0", "m1", "m2"]],
  ]) {
    const { ask, loads } = simulate({ gpu: 10 }, sized(6, 6, 6));
    const later = [1, 2, 2].map((index) => after(index).then(() => ask(index)));
    await finish(Promise.all([ask(0, { holdMs }), ...later]));
    expect(loads).toEqual(order);
  }
});

test("a swap's time is put down to its phases, and a forced unload saves nothing", async () => {
  const models = sized(6, 6).map((model) => ({ ...model, saveMs: 7, stopMs: 11, loadMs: 13, restoreMs: 17 }));
  const { ask, arbiter, traces, saves } = simulate({ gpu: 10 }, models);
  await finish(ask(0));
  await finish(Promise.all([ask(0, { holdMs: 150 }), after(20).then(() => ask(1))]));
  expect(traces.at(-1)).toEqual({
    ...{ cause: "Request", primed: false, evicted: ["m0"] },
    milliseconds: { queue: 100, drain: 30, save: 7, release: 11, load: 13, restore: 17, total: 178 },
  });
  await finish(arbiter.unload("m1", true, new AbortController().signal));
  expect(saves).toEqual(["m0"]);
});

test("requests share the context once a tighter count shows that they fit", async () => {
  const { ask, arbiter } = simulate({ gpu: 10 }, sized(6));
  void Promise.all([1, 2].map(() => ask(0, { tokens: 90, holdMs: 500, recount: () => after(50).then(() => 40) })));
  await vi.advanceTimersByTimeAsync(30);
  expect(arbiter.get("m0").active).toHaveLength(1);
  await vi.advanceTimersByTimeAsync(50);
  expect(arbiter.get("m0").active).toHaveLength(2);
});

test("a request that waits too long is told the limit and the cause", async () => {
  const { ask, arbiter } = simulate({ gpu: 10 }, sized(6, 6), { queueTimeoutMs: 500 });
  void ask(0, { holdMs: 900 });
  const refusal = arbiter
    .acquire("m1", { tokens: 1, signal: new AbortController().signal })
    .catch(({ message }) => message);
  expect(await finish(refusal)).toBe(
    "m1 did not take the request within 500ms (--queue-timeout). It needs the memory of m0, which is in use.",
  );
});

test("a pinned model displaces a busy one, however slow the driver is", async () => {
  const models = sized(6, 6);
  const { ask, define, resident } = simulate({ gpu: 10 }, models, { readMs: 600 });
  for (let turn = 0; turn < 20; turn++) void after(turn * 400).then(() => ask(0, { holdMs: 700 }));
  await vi.advanceTimersByTimeAsync(1500);
  models[1].pinned = true;
  define();
  await vi.advanceTimersByTimeAsync(1500);
  expect(resident()).toEqual(["m1"]);
});

test("a newcomer evicts an idle model, and does not wait for a long answer of one that was edited", async () => {
  const { ask, define, revisions } = simulate({ gpu: 10 }, sized(5, 5, 5));
  await finish(ask(0));
  await finish(ask(1, { holdMs: 9000 }), 100);
  define(revisions[1]++);
  expect(await finish(ask(2), 100)).toBe("served");
});

test("one model's backlog does not shut out a loaded model", async () => {
  const { ask } = simulate({ gpu: 10 }, sized(5, 5), { maxQueued: 3 });
  await finish(ask(0));
  for (let turn = 0; turn < 3; turn++) void ask(1);
  expect(await finish(Promise.all([ask(1), ask(0)]))).toEqual(["queue_full", "served"]);
});

test("once closed, it loads nothing again", async () => {
  const { arbiter, define, runs } = simulate({ gpu: 10 }, [{ claim: { gpu: 5 }, pinned: true }]);
  await vi.advanceTimersByTimeAsync(100);
  const closed = arbiter.close(0);
  define();
  expect([await finish(closed), runs.size]).toEqual([undefined, 0]);
});

test("closing lets an answer finish within the grace, cuts one that does not, and sends the rest away", async () => {
  const { arbiter, ask, runs } = simulate({ gpu: 10 }, sized(4, 4, 4), { maxWaitMs: 10_000 });
  const asked = [ask(0, { holdMs: 200 }), ask(1, { holdMs: 900 }), after(20).then(() => ask(2))];
  await vi.advanceTimersByTimeAsync(50);
  const outcomes = await finish(Promise.all([arbiter.close(500), ...asked, ask(0)]));
  expect(outcomes).toEqual([undefined, "served", "answer_cut", "node_stopping", "node_stopping"]);
  expect(runs.size).toBe(0);
});

test("no reason or refusal names a model of another namespace", async () => {
  const models = [
    { name: "them/pinned", claim: { gpu: 4 }, pinned: true },
    { name: "them/busy", claim: { gpu: 3 } },
    { name: "us/busy", claim: { gpu: 3 } },
    { name: "us/next", claim: { gpu: 6 } },
    { name: "us/vast", claim: { gpu: 7 } },
  ];
  const { arbiter } = simulate({ gpu: 10 }, models, { drainTimeoutMs: 500 });
  const acquire = (index) => arbiter.acquire(`m${index}`, { tokens: 1, signal: new AbortController().signal });
  const [theirs] = await finish(Promise.all([acquire(1), acquire(2)]));
  expect(await finish(acquire(4).catch(String))).toContain("pinned: a model of another namespace.");
  const next = acquire(3);
  await vi.advanceTimersByTimeAsync(10);
  expect(arbiter.whyWaiting("m3")).toMatch(/^(?!.*them\/).*us\/busy/);
  await finish(next);
  expect(theirs.cut.reason.message).toContain("make way for a model of another namespace");
});

const rarely = fc.nat(7).map((n) => n === 0);
const anyModel = fc
  .record({
    claim: fc.dictionary(fc.constantFrom("x", "y"), fc.integer({ min: 2, max: 11 }), {
      minKeys: 1,
      noNullPrototype: true,
    }),
    canPrime: fc.boolean(),
    pinned: rarely,
    priority: fc.nat(2),
    idleTimeoutMs: fc.constantFrom(0, 50, 1e9),
    loadMs: fc.constantFrom(1, 20, 300, 300, 2000),
    stopMs: fc.nat(50),
    saveMs: fc.constantFrom(0, 30),
    restoreMs: fc.constantFrom(0, 30),
    fails: rarely,
    overshoots: rarely,
  })
  .map(({ canPrime, ...model }) => ({
    ...model,
    primedClaim: canPrime ? { [Object.keys(model.claim)[0]]: 1 } : undefined,
  }));

const anyEvent = fc.record({
  atMs: fc.nat(1500),
  model: fc.nat(4),
  action: fc.constantFrom(...Array(10).fill("ask"), "unload", "force", "edit", "crash"),
  holdMs: fc.nat(300),
  tokens: fc.constantFrom(1, 60, Infinity),
  cancelMs: fc.option(fc.nat(200), { nil: undefined, freq: 2 }),
});

test("under any load and faults: the ledger is never overdrawn, no leased model is evicted, and every request ends", async () => {
  const seen = new Set();
  const property = fc.asyncProperty(
    fc.array(anyModel, { minLength: 5, maxLength: 5 }),
    fc.array(anyEvent, { minLength: 10, maxLength: 60 }),
    async (models, events) => {
      vi.clearAllTimers();
      const world = simulate({ x: 10, y: 10 }, models, { readMs: [undefined, 1, 100][events.length % 3] });
      const act = ({ action, model, ...request }) => {
        if (action === "ask") return world.ask(model, request);
        if (action === "edit") return world.define(world.revisions[model]++);
        if (action === "crash") return [...world.runs].find(({ name }) => name === `m${model}`)?.die("it crashed");
        return world.arbiter.unload(`m${model}`, action === "force", new AbortController().signal);
      };
      // Less than the queue's own time limit, which must not be what ends a request.
      const outcomes = await finish(
        Promise.all(events.map((event) => after(event.atMs).then(() => act(event)))),
        40_000,
      );
      expect(outcomes).not.toBe("unfinished");
      for (const outcome of outcomes) seen.add(outcome);
      await finish(world.arbiter.close(0));
      expect({ violations: world.violations, running: world.runs.size }).toEqual({ violations: [], running: 0 });
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
  expect([...seen]).toEqual(
    expect.arrayContaining(["served", "answer_cut", "engine_failed", "load_timeout", "model_does_not_fit"]),
  );
});

test("with no faults, every request that fits is served, and no load is wasted", async () => {
  const healthy = anyModel.map((model) => ({
    ...model,
    claim: { x: 2 + (model.stopMs % 9) },
    primedClaim: model.primedClaim && { x: 1 },
    pinned: false,
    fails: false,
    loadMs: Math.min(model.loadMs, 300),
  }));
  const property = fc.asyncProperty(
    fc.array(healthy, { minLength: 5, maxLength: 5 }),
    fc.array(anyEvent, { minLength: 1, maxLength: 40 }),
    async (models, events) => {
      vi.clearAllTimers();
      const { ask, loads } = simulate({ x: 10 }, models);
      const outcomes = Promise.all(
        events.map(({ atMs, model, holdMs, tokens }) => after(atMs).then(() => ask(model, { holdMs, tokens }))),
      );
      expect(await finish(outcomes, 40_000)).toEqual(events.map(() => "served"));
      for (const index of models.keys()) {
        expect(loads.filter((name) => name === `m${index}`).length).toBeLessThanOrEqual(
          events.filter(({ model }) => model === index).length,
        );
      }
    },
  );
  await fc.assert(property, { seed: 2, numRuns: 200 });
});
