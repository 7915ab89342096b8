import { describe, expect, test } from "vitest";
import { GiB, MiB } from "../api/units.ts";
import { warmBudget } from "./warm-budget.ts";
import { afterRead, isExhausted, isWarmAt, mayReadAgain } from "./warm-keeping.ts";
import { coldCostOf, planWarm } from "./warm-plan.ts";
import { cacheRoom } from "./warm-room.ts";

const HOUR = 3_600_000;
const ROOM = { freeBytes: Infinity, mapped: new Map() };
const budgetOf = (asked, ram) => warmBudget(asked, ram, cacheRoom(ram, []));
const model = (id, more = {}, mebibytes = 100) => ({
  id,
  files: [{ stamp: id, bytes: mebibytes * MiB }],
  ...{ prewarm: "Auto", priority: 0, residency: "OnDemand", usesDirectIo: false, idleMs: Infinity, turns: 0 },
  ...more,
});
const planned = (models, budget = Infinity) =>
  planWarm(models, budget, ROOM)
    .entries.filter((entry) => entry.planned)
    .map(({ candidate }) => candidate.id);
const reasons = (models, budget) =>
  Object.fromEntries(planWarm(models, budget, ROOM).entries.map(({ candidate, reason }) => [candidate.id, reason]));

describe("the plan", () => {
  test("Always comes first, then what a task asked for, then priority, and pinned models last", () => {
    const models = [
      model("pinned", { residency: "Pinned", priority: 9 }),
      model("busy", { turns: 50, idleMs: 0 }),
      model("high", { priority: 1 }),
      model("ordered", { orderedAt: 1, prewarm: "Never" }),
      model("ordered-later", { orderedAt: 2 }),
      model("always", { prewarm: "Always" }),
    ];
    expect(planned(models)).toEqual(["always", "ordered-later", "ordered", "high", "busy", "pinned"]);
  });

  test.each([
    ["recency", { turns: 1, idleMs: 0 }, { turns: 1, idleMs: HOUR }],
    ["frequency", { turns: 20, idleMs: HOUR }, { turns: 1, idleMs: 0 }],
    ["load cost", { turns: 1, idleMs: HOUR, coldMsPerGiB: 9000 }, { turns: 2, idleMs: 0, coldMsPerGiB: 500 }],
  ])("%s decides among equals", (_what, winner, loser) => {
    expect(planned([model("a", loser), model("b", winner)], 150 * MiB)).toEqual(["b"]);
  });

  test("what does not fit is passed over with figures, and a shared file counts once", () => {
    const models = [model("a", {}, 200), model("b", {}, 200), model("c", {}, 1024), model("d", {}, 50)];
    models.push(model("twin", { files: models[0].files }));
    expect(planned(models, 256 * MiB)).toEqual(["a", "d", "twin"]);
    expect(planWarm(models, 256 * MiB, ROOM).plannedBytes).toBe(250 * MiB);
    expect(reasons(models, 256 * MiB)).toMatchObject({
      b: expect.stringMatching(/needs 200 MiB.* leave 56 MiB of the 256 MiB/),
      c: expect.stringMatching(/needs 1 GiB, and the whole budget is 256 MiB/),
    });
  });

  test.each([
    [{ usesDirectIo: true, prewarm: "Always" }, /direct I\/O/],
    [{ prewarm: "Never" }, /Never/],
    [{ residency: "Suspended" }, /suspended/],
    [{ givenUpAfter: 5 }, /did not stay in RAM after 5 reads/],
  ])("%j takes none of the budget", (more, reason) => {
    const models = [model("a", more), model("b")];
    expect(planned(models, 100 * MiB)).toEqual(["b"]);
    expect(reasons(models, 100 * MiB).a).toMatch(reason);
  });

  test("the load cost is what loads from disk took beyond the fastest from RAM", () => {
    const hits = [300, 200].map((loadMs) => ({ loadMs, ramHit: true, bytesFromDisk: 0 }));
    expect(coldCostOf([...hits, { loadMs: 9 }])).toBeUndefined();
    expect(coldCostOf([...hits, { loadMs: 4200, ramHit: false, bytesFromDisk: 2 * GiB }])).toBe(2000);
  });
});

describe("the budget", () => {
  test("is half of the RAM by default, and never more than programs leave", () => {
    const bytes = (asked, reclaimableBytes) => budgetOf(asked, { totalBytes: 1000, reclaimableBytes }).bytes;
    expect([bytes(undefined, 950), bytes(700, 950), bytes(5000), bytes(700, 400), bytes(700, 50)]).toEqual([
      500, 700, 900, 300, 0,
    ]);
  });

  test("pressure pauses warming", () => {
    const paused = (pressurePercent) => budgetOf(undefined, { totalBytes: GiB, pressurePercent }).paused;
    expect([paused(undefined), paused(2), paused(40)]).toEqual([undefined, undefined, expect.stringContaining("40%")]);
  });
});

describe("keeping a file warm", () => {
  const readsInADay = (staysMs) => {
    let [retries, count] = [undefined, 0];
    for (let now = 0; now < 24 * HOUR; now += staysMs)
      if (mayReadAgain(retries, now)) [retries, count] = [afterRead(retries, now), count + 1];
    return { count, isGivenUp: isExhausted(retries) };
  };

  test("one that the kernel keeps dropping is given up", () => {
    expect(readsInADay(1000)).toEqual({ count: 5, isGivenUp: true });
  });

  test("a file near the threshold stays as it was", () => {
    expect([80, 93, 99].map((resident) => [isWarmAt(resident, 100, false), isWarmAt(resident, 100, true)])).toEqual([
      [false, false],
      [false, true],
      [true, true],
    ]);
  });
});
