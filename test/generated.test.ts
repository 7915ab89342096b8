import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { generatedManifests } from "../src/cli/manifests.ts";
import { inRepo } from "./support/programs.ts";

// If either fails, run `npm run generate`.

test("crds/ and the chart's generated templates are what the source gives", () => {
  const paths = ["crds", "charts/berth/templates/generated"].flatMap((dir) =>
    readdirSync(inRepo(dir)).map((name) => `${dir}/${name}`),
  );
  const committed = Object.fromEntries(paths.map((path) => [path, readFileSync(inRepo(path), "utf8")]));
  expect(committed).toEqual(generatedManifests());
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
