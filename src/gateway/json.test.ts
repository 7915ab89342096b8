import fc from "fast-check";
import { expect, test } from "vitest";
import { MAX_JSON_DEPTH, MAX_JSON_VALUES, parseJson } from "./json.ts";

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

test("values are taken up to the limit and no further", () => {
  const flat = (count) => nested(1, Array(count).fill("0").join());
  expect(parseJson(flat(MAX_JSON_VALUES))).toHaveLength(MAX_JSON_VALUES);
  expect(() => parseJson(flat(MAX_JSON_VALUES + 1))).toThrow(/1200000 JSON values/);
  expect(parseJson(Buffer.from('["a,b,c", 1]'), 2)).toHaveLength(2);
});

test("a string that never ends is bad JSON", () => {
  expect(() => parseJson(Buffer.from('{"a": "[[[\\"'))).toThrow(/not valid JSON/);
});
