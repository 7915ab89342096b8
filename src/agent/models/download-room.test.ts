import { expect, test } from "vitest";
import { GiB } from "../../api/units.ts";
import { planRoom, planTrim } from "./download-room.ts";

/** Sizes in GiB, from the one unused longest to the latest. */
const snapshot = (sizes, { budget = Infinity, inUse = [], promised = {} } = {}) => ({
  budgetBytes: budget * GiB,
  stored: Object.entries(sizes).map(([dir, size], usedAt) => ({ dir, bytes: size * GiB, usedAt })),
  inUse: new Set(inUse),
  promised: new Map(Object.entries(promised).map(([dir, size]) => [dir, size * GiB])),
});
const room = (state, size, free = 900, total = 1000) =>
  planRoom(state, { totalBytes: total * GiB, freeBytes: free * GiB }, { name: "new", dir: "new", bytes: size * GiB });
const dirs = (plan) => plan.map(({ dir }) => dir);

test("nothing is removed while the newcomer fits", () => {
  expect(room(snapshot({ a: 4, b: 4 }, { budget: 12 }), 4, 14, 60)).toEqual([]);
});

test("those unused longest go first, and none in use", () => {
  expect(dirs(room(snapshot({ a: 4, b: 4, c: 4, d: 4 }, { budget: 16, inUse: ["a"] }), 5))).toEqual(["b", "c"]);
});

test("a small download is spared when a large one must go anyway", () => {
  expect(dirs(room(snapshot({ small: 1, large: 8, latest: 8 }, { budget: 17 }), 6))).toEqual(["large"]);
});

test("unused downloads make way before the disk is as full as a kubelet allows", () => {
  const state = snapshot({ a: 20, b: 20, c: 20 }, { inUse: ["a"] });
  expect([200, 160, 100].map((free) => dirs(room(state, 11, free)))).toEqual([[], ["b"], ["b", "c"]]);
});

test("a download is refused only if it would leave under a tenth of the disk, and under 5 GiB", () => {
  const limit = (free, total) => room(snapshot({}), 4, free, total).limit;
  expect([limit(9, 1000), limit(8, 1000), limit(8, 40), limit(7, 40)]).toEqual([undefined, "disk", undefined, "disk"]);
});

test("a resumed download needs room only for its rest", () => {
  expect(room(snapshot({ a: 4, new: 3 }, { budget: 8 }), 4, 6, 30)).toEqual([]);
});

test("a download in progress counts at its full size", () => {
  const promised = { a: 8 };
  expect(room(snapshot({ a: 1 }, { budget: 10, promised }), 4).limit).toBe("budget");
  expect(room(snapshot({ a: 1 }, { promised }), 4, 15)).toMatchObject({ limit: "disk", shortBytes: GiB });
});

test("a refusal has the figures and the fix", () => {
  const state = snapshot({ a: 6.5, b: 2 }, { budget: 10, inUse: ["a"] });
  expect(room(state, 4).message).toMatch(/needs 4 GiB, .* take 6.5 GiB of the node's 10 GiB.*cache to 11Gi, or delete/);
  expect(room(state, 11).message).not.toContain("delete");
  expect(room(state, 3, 4).message).toMatch(/2 GiB short: 4 GiB is free, unused downloads take 2 GiB.*Free that much/);
});

test("a refusal is not renewed for a drift in free space", () => {
  const [first, drifted, freed] = [10, 10.1, 13].map((free) => room(snapshot({}), 10, free));
  expect([drifted.isMuchLike(first), freed.isMuchLike(first)]).toEqual([true, false]);
});

test("a trim goes down to the budget and no further, and takes nothing in use", () => {
  expect(dirs(planTrim(snapshot({ a: 4, b: 4, c: 4 }, { budget: 8 })))).toEqual(["a"]);
  expect(dirs(planTrim(snapshot({ a: 4, b: 4 }, { budget: 1, inUse: ["a"] })))).toEqual(["b"]);
  expect(planTrim(snapshot({ a: 4 }))).toEqual([]);
});
