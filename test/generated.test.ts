import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { customResourceDefinitions } from "../src/api/crds.ts";
import { inRepo } from "./support/programs.ts";

// If either fails, run `npm run generate`.

test("crds/ is what the schemas give", () => {
  const committed = readdirSync(inRepo("crds")).map((name) => parse(readFileSync(inRepo(`crds/${name}`), "utf8")));
  expect(committed).toEqual(
    customResourceDefinitions().toSorted((a, b) => a.metadata.name.localeCompare(b.metadata.name)),
  );
});

test("the gRPC code is what berth.proto gives", () => {
  const dir = mkdtempSync(join(tmpdir(), "berth-test-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  execFileSync(
    inRepo("node_modules/.bin/buf"),
    ["generate", "--template", "src/rpc/buf.gen.yaml", "--output", dir, "src/rpc"],
    { cwd: inRepo("") },
  );
  const path = "src/rpc/generated/berth.ts";
  expect(readFileSync(inRepo(path), "utf8")).toBe(readFileSync(join(dir, path), "utf8"));
});
