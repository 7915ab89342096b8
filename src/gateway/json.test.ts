import fc from "fast-check";
import { expect, test } from "vitest";
import { MAX_JSON_CONTAINERS, MAX_JSON_DEPTH, parseJson } from "./json.ts";

const nested = (depth, core = "") => Buffer.from("[".repeat(depth) + core + "]".repeat(depth));

test("nesting is taken up to the limit and no further, whatever the strings hold", () => {
  const awkward = fc.string({ unit: fc.constantFrom("[", "]", "{", "}", '"', "\\", "é") });
  fc.assert(
    fc.property(awkward, (text) => {
      const beside = (depth) => Buffer.from(`[${JSON.stringify(text)},${nested(depth - 1)}]`);
      expect(parseJson(beside(MAX_JSON_DEPTH))[0]).toBe(text);
      expect(() => parseJson(beside(MAX_JSON_DEPTH + 1))).toThrow(/deeper than the limit of 128/);
    }),
    { seed: 1 },
  );
});

test("a flat body of too many objects is refused", () => {
  const flat = (count) => nested(1, Array(count).fill("{}").join());
  expect(parseJson(flat(MAX_JSON_CONTAINERS - 1))).toHaveLength(MAX_JSON_CONTAINERS - 1);
  expect(() => parseJson(flat(MAX_JSON_CONTAINERS))).toThrow(/1000000 arrays and objects/);
});

test("a string that never ends is bad JSON", () => {
  expect(() => parseJson(Buffer.from('{"a": "[[[\\"'))).toThrow(/not valid JSON/);
});
