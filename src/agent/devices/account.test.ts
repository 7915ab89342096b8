import { expect, test } from "vitest";
import { GiB } from "../../api/units.ts";
import { DeviceAccount } from "./account.ts";

/** A card whose desktop holds 1 GiB, with an engine that was estimated at 10 GiB and has just loaded. */
function cardWithEngine(takes, { isAttributed = false } = {}) {
  const account = new DeviceAccount();
  const read = (used, own) =>
    account.record(used * GiB, new Map(isAttributed && own ? [[7, own * GiB]] : []), account.settledHolders());
  let charged = 10 * GiB;
  const engine = {
    group: 7,
    estimateBytes: charged,
    isSettled: false,
    chargedBytes: () => charged,
    observed: (bytes) => (charged = Math.max(charged, bytes)),
  };
  read(1);
  account.add(engine);
  engine.isSettled = true;
  read(1 + takes, takes);
  return { account, engine, read };
}

test.each([
  [8, true],
  [8, false],
  [11, true],
  [11, false],
])("an engine that takes %i GiB is not taken for outside use (attributed: %s)", (takes, isAttributed) => {
  const { account, engine } = cardWithEngine(takes, { isAttributed });
  expect([account.outsideBytes, engine.chargedBytes()]).toEqual([GiB, Math.max(10, takes) * GiB]);
});

test("outside use is followed up and down while an engine is loaded", () => {
  const { account, read } = cardWithEngine(10);
  read(14);
  expect(account.outsideBytes).toBe(4 * GiB);
  read(10);
  expect(account.outsideBytes).toBe(0);
});

test("memory is released when use falls, even if another program has grown meanwhile", () => {
  const { account, engine, read } = cardWithEngine(8);
  engine.isSettled = false;
  read(9);
  expect(account.showsReleased(engine)).toBe(false);
  read(1.5);
  expect(account.showsReleased(engine)).toBe(true);
  account.remove(engine);
  expect(account.outsideBytes).toBe(1.5 * GiB);
});

test("what an ended engine never gives back is not handed out", () => {
  const { account, engine, read } = cardWithEngine(8);
  engine.isSettled = false;
  read(9);
  account.remove(engine);
  expect(account.outsideBytes).toBe(9 * GiB);
});
