import fc from "fast-check";
import { expect, test } from "vitest";
import { objectName } from "./fields.ts";
import { indexNames, lostAliases, resolveName, toObjectName } from "./names.ts";

const model = (namespace, name, aliases = [], year = 2026) => ({
  metadata: { namespace, name, uid: `${namespace}/${name}`, creationTimestamp: `${year}-01-01T00:00:00Z` },
  spec: { aliases },
});
const resolve = (models, name, namespaces) => resolveName(indexNames(models), name, namespaces)?.metadata.uid;

test("no namespace captures another's name", () => {
  const models = [model("default", "coder"), model("team", "coder"), model("rogue", "x", ["chat", "default/coder"])];
  expect(resolve(models, "coder", ["team", "default"])).toBe("team/coder");
  expect(resolve(models, "coder", ["other", "default"])).toBe("default/coder");
  expect(resolve(models, "default/coder", ["rogue"])).toBe("default/coder");
  expect(resolve(models, "chat", ["team", "default"])).toBeUndefined();
});

test("names beat aliases, and then the older wins", () => {
  const [newer, older, named] = [
    model("n", "a", ["Org/Chat", "c"], 2026),
    model("n", "b", ["Org/Chat"], 2025),
    model("n", "c", [], 2027),
  ];
  const index = indexNames([newer, older, named]);
  expect(resolveName(index, "Org/Chat", ["n"])).toBe(older);
  expect(lostAliases(index, newer)).toEqual([
    { alias: "Org/Chat", owner: "n/b" },
    { alias: "c", owner: "n/c" },
  ]);
  expect(lostAliases(index, older)).toEqual([]);
});

test("any text makes a valid name", () => {
  expect(toObjectName("Qwen2.5-7B_Q4_K_M (é)")).toBe("qwen2.5-7b-q4-k-m-e");
  const text = fc.oneof(
    fc.string({ unit: "binary", maxLength: 300 }),
    fc.string({ unit: fc.constantFrom(..."a.-_ "), maxLength: 12 }),
  );
  fc.assert(
    fc.property(text, (name) => objectName.safeParse(toObjectName(name)).success),
    { seed: 1, numRuns: 500 },
  );
});
