import { expect, test } from "vitest";
import { displaySource, fileSource, parseSource } from "./source.ts";

test("an hf:// source has a quantisation, a file or neither", () => {
  expect(parseSource("hf://Qwen/Qwen2.5-GGUF")).toEqual({ scheme: "hf", repo: "Qwen/Qwen2.5-GGUF" });
  expect(parseSource("hf://a/b:Q4_K_M")).toEqual({ scheme: "hf", repo: "a/b", quantization: "Q4_K_M" });
  expect(parseSource("hf://a/b/Q8/my%20model.gguf")).toEqual({ scheme: "hf", repo: "a/b", file: "Q8/my model.gguf" });
});

test("a path may be written as it is, or percent-encoded", () => {
  for (const path of ["/m/a b.gguf", "/m/é#1?.gguf", "/m/100%.gguf"])
    expect(parseSource(`file://${path}`).path).toBe(path);
  expect(parseSource("file:///m/a%20b.gguf").path).toBe("/m/a b.gguf");
  expect(parseSource(fileSource("/m/a%20b.gguf")).path).toBe("/m/a%20b.gguf");
});

test("other forms are refused, and credentials are not shown", () => {
  for (const source of ["http://host/m.gguf", "https://me:pw@host/m.gguf", "file://m.gguf", "hf://name", "/m.gguf"]) {
    expect(() => parseSource(source)).toThrow("The source must be");
  }
  expect(displaySource("https://host/m.gguf?signature=1")).toBe("https://host/m.gguf");
});
