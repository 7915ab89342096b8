import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, describe, expect, test, vi } from "vitest";
import { cachedShare, canDropPages, dropPages } from "../../../test/support/page-cache.ts";
import { MiB } from "../../api/units.ts";
import { Libc } from "./libc.ts";
import { readIntoCache } from "./pages.ts";
import { looksResident, measureResidency } from "./residency.ts";

const dir = mkdtempSync(join(tmpdir(), "berth-test-"));
const file = { path: join(dir, "weights"), bytes: 64 * MiB + 5, stamp: "weights" };
writeFileSync(file.path, Buffer.alloc(file.bytes, 1));
afterAll(() => rmSync(dir, { recursive: true }));
afterEach(() => vi.restoreAllMocks());

const refuseCachestat = () => vi.spyOn(Libc.prototype, "cachestat").mockResolvedValue(undefined);
const KERNELS = {
  "cachestat|mincore": () => undefined,
  mincore: refuseCachestat,
  // As it treats a caller that neither owns the file nor may write it.
  probe: () => {
    refuseCachestat();
    vi.spyOn(Libc.prototype, "mincore").mockImplementation(async (_fd, { bytes }) => Math.ceil(bytes / 4096));
  },
};

describe.runIf(canDropPages).each(Object.entries(KERNELS))("by %s", (method, restrict) => {
  test.each([0, 24, 65])(
    "a file with its first %i MiB cached is measured within 5%, and left as it was",
    async (kept) => {
      restrict();
      readFileSync(file.path);
      if (kept * MiB < file.bytes) dropPages(file.path, kept * MiB);
      const before = cachedShare(file.path);
      expect(before).toBeCloseTo(Math.min(1, kept / 64), 1);
      for (let round = 0; round < 3; round++) {
        const residency = await measureResidency(file);
        expect(residency.method).toMatch(new RegExp(method));
        expect(Math.abs(residency.residentBytes / file.bytes - before)).toBeLessThan(0.05);
      }
      expect(Math.abs(cachedShare(file.path) - before)).toBeLessThan(0.02);
    },
  );

  test("reading fills in what is missing, and stops when it is told to", async () => {
    restrict();
    dropPages(file.path);
    let chunks = 0;
    expect(await readIntoCache(file, () => ++chunks <= 2)).toBe(false);
    expect(await looksResident(file)).toBe(false);
    expect(await readIntoCache(file, () => true)).toBe(true);
    expect(cachedShare(file.path)).toBe(1);
  });
});

test("what cannot be measured has a reason and no figure", async () => {
  expect(await measureResidency({ ...file, path: join(dir, "gone") })).toEqual({
    reason: expect.stringContaining("ENOENT"),
  });
  vi.spyOn(Libc, "open").mockResolvedValue(undefined);
  expect(await measureResidency(file)).toEqual({ reason: expect.stringContaining("only on Linux") });
});
