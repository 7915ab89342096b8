import { expect, test } from "vitest";
import { GiB } from "../api/units.ts";
import { warmBudget } from "./warm-budget.ts";
import { planWarm } from "./warm-plan.ts";
import { cacheRoom, shareRoom } from "./warm-room.ts";

/** Sizes are in GiB. Of the 20, a tenth stays free. */
const ram = (reclaimable = 19) => ({ totalBytes: 20 * GiB, reclaimableBytes: reclaimable * GiB });
const file = (stamp, size) => ({ stamp, bytes: size * GiB });
const mapping = (files, size, isLocked = false) => ({ files, bytes: size * GiB, isLocked });
const model = (id, size, more = {}) => ({
  id,
  files: [file(id, size)],
  ...{ prewarm: "Auto", priority: 0, residency: "OnDemand", usesDirectIo: false, idleMs: Infinity, turns: 0 },
  ...more,
});
const plan = (models, state, mappings, askedBytes = undefined) => {
  const room = cacheRoom(state, mappings);
  const budget = warmBudget(askedBytes, state, room);
  const { entries } = planWarm(models, budget.bytes, room);
  return { budget, entries, ids: entries.filter(({ planned }) => planned).map(({ candidate }) => candidate.id) };
};
const LARGE = [file("large", 12)];

test("the weights of a running CPU model are kept before any other file, though it ranks last", () => {
  const models = [model("large", 12, { residency: "Pinned" }), model("a", 4), model("b", 4)];
  expect(plan(models, ram(), []).ids).toEqual(["a", "b"]);
  const { ids, entries, budget } = plan(models, ram(), [mapping(LARGE, 12)]);
  expect(ids).toEqual(["a"]);
  expect(entries[1].reason).toMatch(/needs 4 GiB.* 12 GiB .* leave 1 GiB/);
  expect(budget.reason).toMatch(/12 GiB .* leaves 5 GiB/);
});

test.each([
  ["mapped", 19, [mapping(LARGE, 12)]],
  ["mapped in part", 19, [mapping(LARGE, 3)]],
  ["mapped by two engines", 19, [mapping(LARGE, 12), mapping(LARGE, 12)]],
  ["locked", 7, [mapping(LARGE, 12, true)]],
  ["locked by one engine of two", 7, [mapping(LARGE, 12, true), mapping(LARGE, 12)]],
])("a file that is %s counts once", (_how, reclaimable, mappings) => {
  const models = [model("large", 12, { priority: 1 }), model("a", 5), model("b", 1)];
  expect(plan(models, ram(reclaimable), mappings, 20 * GiB).ids).toEqual(["large", "a"]);
});

test("offloading reserves only what is in RAM, over all of a model's parts", () => {
  expect(cacheRoom(ram(), [mapping([file("1", 4), file("2", 4), file("3", 4)], 6)]).freeBytes).toBe(11 * GiB);
});

test("queued files share one room in their order, and a shared or mapped one takes no more of it", () => {
  const queue = [file("next", 3), ...LARGE, file("next", 3), file("later", 3), file("last", 1)];
  expect(Object.fromEntries(shareRoom(queue, cacheRoom(ram(), [mapping(LARGE, 12)])))).toEqual({
    next: 3 * GiB,
    large: 12 * GiB,
    later: 2 * GiB,
    last: 0,
  });
});
