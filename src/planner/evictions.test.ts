import fc from "fast-check";
import { expect, test } from "vitest";
import { fits, plus } from "./claims.ts";
import { chooseVictims } from "./evictions.ts";

test("a small model survives when evicting a large one suffices", () => {
  const [small, large] = [{ held: { gpu: 1 } }, { held: { gpu: 8 } }];
  expect(chooseVictims({ gpu: 8 }, { gpu: 0 }, [small, large])).toEqual([large]);
});

test("of two that would do, the more expendable goes", () => {
  const [first, second] = [
    { name: "first", held: { gpu: 4 } },
    { name: "second", held: { gpu: 4 } },
  ];
  expect(chooseVictims({ gpu: 4 }, { gpu: 0 }, [first, second])).toEqual([first]);
});

test("the victims make room on every device, and none of them is spare", () => {
  const claim = fc.dictionary(fc.constantFrom("x", "y", "z"), fc.nat(10));
  const property = fc.property(
    claim,
    claim,
    fc.array(fc.record({ held: claim }), { maxLength: 7 }),
    (need, free, candidates) => {
      const isEnough = (victims) =>
        fits(
          need,
          plus(
            free,
            victims.map(({ held }) => held),
          ),
        );
      const victims = chooseVictims(need, free, candidates);
      if (!victims) return !isEnough(candidates);
      return isEnough(victims) && victims.every((victim) => !isEnough(victims.filter((other) => other !== victim)));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
