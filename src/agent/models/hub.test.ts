import { expect, test } from "vitest";
import { chooseFile } from "./hub.ts";

const FILES = [
  "README.md",
  "mmproj-F16.gguf",
  "m-BF16.gguf",
  "m.f16.gguf",
  "m-Q4_K_M.gguf",
  "m-UD-Q4_K_XL.gguf",
  "Q8/m-Q8_0-00002-of-00002.gguf",
  "Q8/m-Q8_0-00001-of-00002.gguf",
];
const choose = (quantization, files = FILES) => chooseFile(files, { repo: "o/r", quantization });

test("a quantisation matches a whole word, in either case, and never a projector or a later part", () => {
  expect([undefined, "F16", "bf16", "UD-Q4_K_XL", "q8_0"].map((wanted) => choose(wanted))).toEqual([
    FILES[4],
    FILES[3],
    FILES[2],
    FILES[5],
    FILES[7],
  ]);
  expect(() => choose("Q4_K")).toThrow("o/r has no Q4_K file. It has m-BF16, m.f16, m-Q4_K_M, m-UD-Q4_K_XL, m-Q8_0.");
});

test("a repository with one model needs no quantisation", () => {
  expect(choose(undefined, ["only-q8_0.gguf"])).toBe("only-q8_0.gguf");
  expect(() => choose(undefined, ["model.safetensors"])).toThrow("has no GGUF model");
});
