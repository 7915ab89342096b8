import { expect, test } from "vitest";
import { chooseWarm, warmBudget } from "./prewarmer.ts";

const file = (stamp, bytes, more) => ({ stamp, bytes, paths: [], always: false, priority: 0, lastUsedAt: 0, ...more });

test("the budget goes to Always, then priority, then recent use, and a file counts once", () => {
  const files = [
    file("old", 2),
    file("recent", 2, { lastUsedAt: 9 }),
    file("vast", 99, { priority: 2 }),
    file("high", 2, { priority: 1 }),
    file("always", 2, { always: true }),
    file("high", 2),
  ];
  expect(chooseWarm(files, 7).map(({ stamp }) => stamp)).toEqual(["always", "high", "recent"]);
});

test("the budget is half of the memory by default, and never as much as all of it", () => {
  expect([warmBudget(undefined, 1000), warmBudget(700, 1000), warmBudget(5000, 1000)]).toEqual([500, 700, 900]);
});
