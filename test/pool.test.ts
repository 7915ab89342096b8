// The agents' meters and the operator's moves together, on simulated one-slot nodes and a simulated clock.
import { describe, expect, test } from "vitest";
import { Pace } from "../src/agent/pace.ts";
import { Rivalries } from "../src/agent/rivalries.ts";
import { homeKey } from "../src/api/model-placement.ts";
import { planMoves } from "../src/planner/moves.ts";
import { dice, node } from "./support/fleets.ts";
import { poolModel, SLOT_GIB } from "./support/pools.ts";

const SEEDS = Array.from({ length: 60 }, (_, seed) => seed);

class Simulation {
  now = 0;
  swapTimes = [];
  moves = 0;
  reports = [];
  resident = new Map();

  constructor(nodeCount, modelCount) {
    const on = Array.from({ length: nodeCount }, (_, index) => `n${index}`);
    this.nodes = on.map((name) => node(name, [SLOT_GIB]));
    this.rivalries = new Map(on.map((name) => [`${name}/gpu0`, new Rivalries()]));
    this.models = Array.from({ length: modelCount }, (_, index) =>
      poolModel(`m${index}`, `${on[index % nodeCount]}/gpu0`, { on, pace: new Pace() }),
    );
  }

  ask(model, answerMs, pauseMs) {
    const spot = homeKey(model.homes[0]);
    const evicted = this.resident.get(spot);
    this.resident.set(spot, model);
    if (evicted && evicted !== model) {
      this.swapTimes.push(this.now);
      this.rivalries.get(spot).note("gpu0", model.name, evicted.name, this.now);
    }
    const { pace } = model;
    pace.note(true, this.now);
    this.wait(answerMs);
    pace.note(false, this.now);
    this.wait(pauseMs);
  }

  wait(milliseconds) {
    const end = this.now + milliseconds;
    for (this.now = Math.floor(this.now / 1000 + 1) * 1000; this.now <= end; this.now += 1000) this.plan();
    this.now = end;
  }

  plan() {
    const thrashes = [...this.rivalries].flatMap(([spot, each]) =>
      each.list(this.now).map((found) => ({ ...found, spot })),
    );
    const rests = this.models.map(({ pace }) => pace.restSeconds(this.now));
    const report = JSON.stringify([thrashes, rests]);
    if (report !== this.reports.at(-1)) this.reports.push(report);
    for (const [index, model] of this.models.entries())
      model.restSeconds = new Map(rests[index] === undefined ? [] : [[homeKey(model.homes[0]), rests[index]]]);
    const { plans } = planMoves(this.nodes, this.models, thrashes, this.now);
    for (const model of this.models) if (plans.has(model.key)) this.apply(model, plans.get(model.key));
  }

  apply(model, { homes, move }) {
    const hasMoved = homes[0] !== model.homes[0];
    Object.assign(model, { homes, move, arrival: { isLoaded: move?.phase === "Preparing" } });
    if (!hasMoved) return;
    this.moves += 1;
    this.rivalries.get(move.from).forget("gpu0");
    if (this.resident.get(move.from) === model) this.resident.delete(move.from);
    this.resident.set(homeKey(move.to), model);
    model.pace = new Pace();
    for (const isBusy of [true, false]) model.pace.note(isBusy, this.now);
  }

  /** Asks for `pick(turn)` again and again. Returns how long after the start the last swap came. */
  run(seconds, pick, timing) {
    const start = this.now;
    for (let turn = 0; this.now < start + seconds * 1000; turn++) this.ask(pick(turn), ...timing());
    return Math.max(start, this.swapTimes.at(-1) ?? 0) - start;
  }
}

describe.each([
  ["with no pause", ({ between }) => [between(100, 400), 0]],
  ["with a pause of a second or two", ({ between }) => [between(100, 500), between(1000, 2000)]],
  ["in turns of five seconds", ({ between }) => [between(5000, 5500), 0]],
])("%s", (_, timingOf) => {
  test("the swaps stop within 30 s of each change of the busy pair, after one move at most", () => {
    for (const seed of SEEDS) {
      const [random, cluster] = [dice(seed), new Simulation(2, 4)];
      for (let change = 1; change <= 10; change++) {
        const [pair, before] = [random.shuffle(cluster.models), cluster.moves];
        const settledMs = cluster.run(
          random.between(40, 90),
          (turn) => pair[turn % 2],
          () => timingOf(random),
        );
        expect(settledMs, `seed ${seed}, change ${change}`).toBeLessThan(30_000);
        expect(cluster.moves - before).toBeLessThanOrEqual(1);
      }
    }
  });

  test("as many busy models as devices end up with one each", () => {
    for (const seed of SEEDS) {
      const random = dice(seed);
      const count = random.whole(2, 5);
      const cluster = new Simulation(count, count * count);
      const busy = random.shuffle(cluster.models).slice(0, count);
      cluster.run(
        600,
        (turn) => busy[turn % count],
        () => timingOf(random),
      );
      expect(new Set(busy.map(({ homes }) => homes[0].head)).size, `seed ${seed}`).toBe(count);
      expect(cluster.moves).toBeLessThan(count);
    }
  });
});

test("a changing pair that is asked in random order stops swapping within 30 s", () => {
  const settledMs = SEEDS.flatMap((seed) => {
    const [{ shuffle, pick, between }, cluster] = [dice(seed), new Simulation(2, 4)];
    return Array.from({ length: 10 }, () => {
      const pair = shuffle(cluster.models).slice(0, 2);
      return cluster.run(
        60,
        () => pick(...pair),
        () => [200, between(1000, 2000)],
      );
    });
  });
  expect(Math.max(...settledMs)).toBeLessThan(30_000);
});

test("three models that take turns on two slots never move, at any pace", () => {
  for (const seed of SEEDS) {
    const [{ between, whole }, cluster] = [dice(seed), new Simulation(2, 3)];
    const [pauseMs, burst] = [between(0.1, 3) ** 3 * 1000, whole(1, 6)];
    cluster.run(
      900,
      (turn) => cluster.models[Math.floor(turn / burst) % 3],
      () => [200, pauseMs * between(0.8, 1.2)],
    );
    expect(cluster.swapTimes.length).toBeGreaterThan(0);
    expect(cluster.moves, `seed ${seed}`).toBe(0);
  }
});

test("three models in random order move less than once in 200 swaps", () => {
  const totals = { moves: 0, swaps: 0 };
  for (const seed of SEEDS) {
    const [{ between, pick }, cluster] = [dice(seed), new Simulation(2, 3)];
    const pauseMs = between(0.5, 2) ** 3 * 1000;
    cluster.run(
      1800,
      () => pick(...cluster.models),
      () => [200, pauseMs],
    );
    totals.moves += cluster.moves;
    totals.swaps += cluster.swapTimes.length;
  }
  expect(totals.moves).toBeLessThan(totals.swaps / 200);
});

test.each([100, 5000, 15_000])(
  "a steady load with pauses of %i ms leaves the report as it is, and rest empties it",
  (pauseMs) => {
    const [{ between }, cluster] = [dice(1), new Simulation(1, 2)];
    const load = () =>
      cluster.run(
        600,
        (turn) => cluster.models[turn % 2],
        () => [200, pauseMs * between(0.95, 1.05)],
      );
    load();
    const settled = cluster.reports.length;
    load();
    expect(cluster.reports.length - settled).toBeLessThanOrEqual(2);
    cluster.wait(181_000);
    expect(cluster.reports.at(-1)).toBe("[[],[null,null]]");
  },
);
