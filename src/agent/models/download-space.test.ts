import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync } from "node:fs";
import { symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { MAX_BYTES } from "../../api/units.ts";
import { deferred } from "../../runtime/time.ts";
import { folderName } from "./download-folder.ts";
import { DownloadSpace } from "./download-space.ts";

let base, root;
beforeEach(() => {
  base = mkdtempSync(join(tmpdir(), "berth-test-"));
  root = join(base, "downloads");
});
afterEach(() => rmSync(base, { recursive: true }));

const dirOf = (source, namespace = "default") => join(root, namespace, folderName({ source }));
const left = () =>
  readdirSync(join(root, "default"))
    .map((entry) => entry.split("-")[0])
    .sort();
const fetchInto = (space, name, bytes, fetch = async () => undefined) =>
  space.withRoom({ name, dir: dirOf(name), bytes }, new AbortController().signal, fetch);

/** A download of 100 bytes. */
function store(source, { usedAt = 1, file = "model.gguf", namespace, ...manifest } = {}) {
  const dir = dirOf(source, namespace);
  mkdirSync(dir, { recursive: true });
  writeFileSync(join(dir, "manifest.json"), JSON.stringify({ version: 1, files: [{ bytes: 100 }], ...manifest }));
  writeFileSync(join(dir, file), Buffer.alloc(100));
  utimesSync(dir, usedAt, usedAt);
  return dir;
}

test("nothing is removed until every use is known", async () => {
  store("a");
  const space = new DownloadSpace(root, 50);
  await expect(fetchInto(space, "b", 50)).rejects.toThrow("--download-cache");
  await space.noteUses(false);
  expect(left()).toEqual(["a"]);
  await space.noteUses(true);
  expect(left()).toEqual([]);
});

test("without a budget, an empty state and a download too large for the disk cost nothing", async () => {
  store("a");
  const space = new DownloadSpace(root);
  await space.noteUses(true);
  await expect(fetchInto(space, "vast", MAX_BYTES)).rejects.toThrow(/disk is .* short/);
  expect(left()).toEqual(["a"]);
});

test("an abandoned partial download goes in its turn, by an order that outlives the agent", async () => {
  const first = store("a", { usedAt: 1 });
  store("b", { usedAt: 2, file: "model.gguf.partial" });
  store("c", { usedAt: 3 });
  const before = new DownloadSpace(root, 300);
  before.hold(first)();
  await before.noteUses(true);
  await new DownloadSpace(root, 200).noteUses(true);
  expect(left()).toEqual(["a", "c"]);
});

test("a download stays while anyone holds it, with the projector found beside it", async () => {
  const model = store("a", { projector: "p" });
  store("p");
  const space = new DownloadSpace(root, 0);
  const [release] = [space.hold(model), space.hold(model)];
  release();
  release();
  await space.noteUses(true);
  expect(left()).toEqual(["a", "p"]);
});

test("a download stays until its engine has ended", async () => {
  const open = [join(store("a"), "model.gguf")];
  const space = new DownloadSpace(root, 0);
  space.openPaths = () => open;
  await space.noteUses(true);
  expect(left()).toEqual(["a"]);
  open.pop();
  await expect.poll(left, { timeout: 5000 }).toEqual([]);
});

test("two downloads cannot take the same room, and a failed one gives its room back", async () => {
  const space = new DownloadSpace(root, 150);
  const end = deferred();
  const first = fetchInto(space, "a", 100, () => end.promise.then(() => Promise.reject(new Error("cut"))));
  await expect(fetchInto(space, "b", 100)).rejects.toThrow("in use take 100 B");
  end.resolve();
  await expect(first).rejects.toThrow("cut");
  await fetchInto(space, "b", 100);
});

test("whenever a hold comes, the holder finds the download whole for good, or gone", async () => {
  const outcomes = new Set();
  for (let delay = 0; delay < 100_000 && !outcomes.has(false); delay += Math.ceil(delay / 10) || 1) {
    const dir = store("a");
    const space = new DownloadSpace(root, 0);
    const trimmed = space.noteUses(true);
    for (let tick = 0; tick < delay; tick++) await new Promise(setImmediate);
    space.hold(dir);
    await space.untilStable(dir);
    const isFound = existsSync(dir);
    await trimmed;
    expect(existsSync(join(dir, "model.gguf"))).toBe(isFound);
    outcomes.add(isFound);
  }
  expect(outcomes).toEqual(new Set([true, false]));
});

test("only what Berth wrote is removed, and no link is followed", async () => {
  const moveOut = (path, name) => {
    renameSync(path, join(base, name));
    symlinkSync(join(base, name), path);
  };
  const [noted, linkedFile, linkedFolder, bare] = ["noted", "file", "folder", "bare"].map((name) => store(name));
  const [linkedNamespace, newer] = [store("a", { namespace: "other" }), store("newer", { version: 2 })];
  writeFileSync(join(noted, "mine.gguf"), "mine");
  moveOut(join(linkedFile, "model.gguf"), "file");
  moveOut(linkedFolder, "folder");
  moveOut(join(root, "other"), "namespace");
  rmSync(join(bare, "manifest.json"));
  const copy = join(root, "default/backup");
  renameSync(store("copy"), copy);
  // Held, so that the budget stays exceeded and all else that may go does.
  const space = new DownloadSpace(root, 0);
  space.hold(store("held"));

  await space.noteUses(true);
  expect(readdirSync(noted)).toEqual(["mine.gguf"]);
  for (const dir of [linkedFile, linkedFolder, linkedNamespace, bare, newer, copy])
    expect(existsSync(join(dir, "model.gguf")), dir).toBe(true);
});
