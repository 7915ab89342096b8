import { expect, test } from "vitest";
import { bruteForce, isAllowed, rankOf, secondsPerToken } from "../../../test/support/brute-force.ts";
import { awkwardCase } from "../../../test/support/fleets.ts";
import { toSites } from "../sites.ts";
import { unpinnedBytes } from "../tally.ts";
import { countsFor } from "./overrides.ts";
import { solve } from "./solve.ts";

test.each([
  { devices: 2, blocks: 9, cases: 400 },
  { devices: 3, blocks: 8, cases: 300 },
  { devices: 4, blocks: 7, cases: 150 },
  { devices: 5, blocks: 6, cases: 60 },
  { devices: 6, blocks: 6, cases: 30 },
])("on $devices devices, nothing that brute force finds is better", ({ devices, blocks, cases }) => {
  const seen = new Set();
  for (let seed = 0; seed < cases; seed++) {
    const quest = awkwardCase(1000 * devices + seed, { devices, blocks, isRamPlain: true });
    const [found, best] = [
      solve(
        toSites(quest, () => true, unpinnedBytes),
        quest.spec,
      ),
      bruteForce(quest),
    ];
    expect(found && rankOf(quest, found.arrangement), `seed ${seed}`).toEqual(best?.rank);
    seen.add(!best ? "refused" : best.rank[0] ? "several nodes" : "one node");
    if (!found) continue;
    expect(isAllowed(quest, found.arrangement), `seed ${seed}`).toBe(true);
    expect(secondsPerToken(quest, found.arrangement), `seed ${seed}`).toBeCloseTo(best.seconds, 10);
    expect(found.seconds, `seed ${seed}`).toBeCloseTo(best.seconds, 10);
  }
  expect(seen.size).toBe(3);
});

test("proportions become the counts that llama.cpp makes of them", () => {
  expect(countsFor([1, 1], 33)).toEqual([17, 16]);
  expect(countsFor([10, 3, 20], 33)).toEqual([10, 3, 20]);
  expect(countsFor([1000, 1], 9)).toEqual([9, 0]);
});
