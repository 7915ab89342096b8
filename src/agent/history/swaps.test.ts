import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pino } from "pino";
import { afterEach, beforeEach, expect, test } from "vitest";
import { openHistory } from "./database.ts";
import { KEPT_MS, KEPT_SWAPS, SwapLog } from "./swaps.ts";

const log = pino({ level: "silent" });
const ALL = { limit: 1e6, uids: [] };
let dir;

const open = () => new SwapLog(openHistory(dir, log), log);
const swap = (fields = {}) => ({
  ...{ at: Date.now(), uid: "u", model: "default/it's", home: "h", device: "cpu", cause: "Request", primed: true },
  evicted: ["default/b"],
  milliseconds: { queue: 0, drain: 1, save: 2, release: 3, load: 4.5, restore: 5, total: 15.5 },
  ...{ restoredTokens: 9, reusedTokens: 0, ...fields },
});

beforeEach(() => void (dir = mkdtempSync(join(tmpdir(), "berth-history-"))));
afterEach(() => rmSync(dir, { recursive: true }));

test("swaps come back whole after a restart, newest first, with what was not measured still absent", () => {
  const [first, second, swaps] = [
    swap(),
    swap({ uid: "v", device: "gpu", ramHit: false, bytesFromDisk: 5e10 }),
    open(),
  ];
  for (const entry of [first, second]) swaps.record(entry);
  swaps.flush();
  swaps.record(Object.assign(first, { reusedTokens: 8, tokensPerSecond: 1.5 }));
  swaps.flush();

  const reopened = open();
  expect(reopened.list(ALL)).toEqual([second, first]);
  expect(reopened.list({ ...ALL, uids: ["u", "' OR 1 --"] })).toEqual([first]);
  expect(reopened.list({ ...ALL, device: "gpu" })).toEqual([second]);
  expect(reopened.list({ ...ALL, limit: 1 })).toEqual([second]);
  expect(reopened.ramHits()).toEqual({ hits: 0, misses: 1 });
});

test("the history is bounded in age and in number", () => {
  const [history, swaps] = [openHistory(dir, log), open()];
  for (let count = 0; count < KEPT_SWAPS + 5; count++) swaps.record(swap());
  swaps.record(swap({ at: Date.now() - KEPT_MS - 1 }));
  swaps.flush();
  expect(history.prepare("SELECT count(*) FROM swaps").raw().get()).toEqual([KEPT_SWAPS - 1]);
});

test("a damaged file is set aside, and a folder that cannot be written does not stop the record", () => {
  writeFileSync(join(dir, "history.db"), "not a database".repeat(100));
  for (const swaps of [open(), new SwapLog(openHistory(join(dir, "absent"), log), log)]) {
    swaps.record(swap());
    expect(swaps.list(ALL)).toHaveLength(1);
  }
  expect(existsSync(join(dir, "history.db.damaged"))).toBe(true);
  expect(open().list(ALL)).toHaveLength(1);
});

test("a fault that comes later fails only the callers that need the truth", () => {
  const swaps = open();
  openHistory(dir, log).exec("DROP TABLE swaps");
  swaps.record(swap());
  expect(swaps.recall(5)).toEqual([]);
  expect(() => swaps.list(ALL)).toThrow(/no such table/);
});

test("a newer format is refused", () => {
  openHistory(dir, log).exec("PRAGMA user_version = 99");
  expect(open).toThrow(/format version 99.*Upgrade Berth/);
});
