import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { hostMemoryBytes } from "../../src/agent/devices/host-memory.ts";
import { findCondition } from "../../src/api/conditions.ts";
import { GiB, MiB } from "../../src/api/units.ts";
import { kilobyteField } from "../../src/runtime/process-table.ts";
import { standInDriver } from "../stand-ins/driver.ts";
import { placeScripted, STAND_IN_ENGINE } from "../stand-ins/scripted-models.ts";
import { Berth } from "../support/berth.ts";

const [SMALL, LARGE] = ["1", "2"].map((digit) => `GPU-${digit.repeat(8)}-2222-3333-4444-555555555555`);

describe("on two simulated cards", () => {
  const berth = new Berth();
  const shardOf = async (name) => (await berth.get(name)).status.homes[0]?.shards[0];

  beforeAll(async () => {
    const driver = await standInDriver(join(berth.dir, "driver"), [
      { uuid: SMALL, bytes: GiB, name: "Stand-in" },
      { uuid: LARGE, bytes: 4 * GiB, name: "Stand-in" },
    ]);
    await berth.start([...STAND_IN_ENGINE, "--host-memory", "100Mi"], driver.env);
    await berth.setReserve(0);
  });
  afterAll(() => berth.dispose());

  test("what a model was seen to hold corrects its figure, for those settings, and outlives the agent", async () => {
    await placeScripted(berth, "grower", { holds: 900 * MiB }, { devices: [SMALL] });
    onTestFinished(() => berth.remove("grower"));
    const estimate = await shardOf("grower");
    await berth.ask("grower");
    await expect.poll(() => shardOf("grower")).toMatchObject({ bytes: 900 * MiB });
    await berth.restart("node-1");
    await berth.edit("grower", { contextLength: 4096 });
    expect((await shardOf("grower")).bytes).toBeLessThan(estimate.bytes);
    await berth.edit("grower", { contextLength: null });
    expect((await shardOf("grower")).bytes).toBe(900 * MiB);
  });

  test("a load that runs out of memory is planned again, and its request is answered from the larger card", async () => {
    const model = await placeScripted(berth, "hungry", { exhausts: [SMALL] }, { devices: [SMALL] });
    await berth.edit("hungry", { devices: null });
    expect(await shardOf("hungry")).toMatchObject({ device: SMALL });
    expect(await berth.ask("hungry")).toBe("hungry ".repeat(4));
    expect(model.events("start").map(({ gpu }) => gpu)).toEqual([SMALL, LARGE]);
  });

  test("one that runs out again is left alone, even if it is pinned, until it is edited", async () => {
    const model = await placeScripted(berth, "bottomless", { exhausts: [SMALL, LARGE] }, { devices: [SMALL] });
    onTestFinished(() => berth.remove("bottomless"));
    await berth.edit("bottomless", { devices: null, residency: "Pinned" });
    const message = async () => findCondition(await berth.get("bottomless"), "Ready").message;
    await expect.poll(message).toMatch(/ran out of memory on node-1\/GPU-2.* after a correction[^]*cudaMalloc failed/);
    await expect(berth.ask("bottomless")).rejects.toMatchObject({ status: 422, code: "out_of_memory" });
    await sleep(5000);
    expect(model.events("start")).toHaveLength(2);

    model.rescript({});
    await berth.edit("bottomless", { contextLength: 1024 });
    expect(await berth.ask("bottomless")).toBe("bottomless ".repeat(4));
  });

  test("models that fit the cards together take turns if their RAM does not fit together", async () => {
    for (const name of ["left", "right"]) await placeScripted(berth, name);
    for (const name of ["left", "right"]) {
      await berth.ask(name);
      expect(await berth.resident()).toEqual([name]);
    }
  });
});

test("a GPU that shares the machine's RAM has one pool for both, in which cached files count as available", async () => {
  const berth = new Berth();
  onTestFinished(() => berth.dispose());
  const driver = await standInDriver(join(berth.dir, "driver"), [
    { uuid: SMALL, bytes: GiB, name: "Stand-in Unified" },
  ]);
  driver.shareRam();
  await berth.start(STAND_IN_ENGINE, driver.env);
  const { devices, ram } = (await berth.node()).status;
  expect(devices).toMatchObject([{ id: SMALL, totalBytes: hostMemoryBytes() }]);
  expect(ram).toMatchObject({ id: SMALL, allocatableBytes: devices[0].allocatableBytes });
  expect(ram.allocatableBytes).toBeLessThan(hostMemoryBytes() - 128 * MiB);

  await placeScripted(berth, "shared");
  await berth.ask("shared");
  const ledger = (use) => berth.metric("node-1", "berth_device_memory_bytes", { use });
  const { totalBytes, hostBytes } = (await berth.get("shared")).status.memory;
  expect(hostBytes).toBeGreaterThan(0);
  expect(await ledger("claimed")).toBe(totalBytes);
  const meminfo = () => readFileSync("/proc/meminfo", "utf8");
  const takenBytes = () => Math.max(0, hostMemoryBytes() - kilobyteField(meminfo(), "MemAvailable"));
  await expect
    .poll(async () => Math.abs((await ledger("outside")) - takenBytes()))
    .toBeLessThan(totalBytes + 128 * MiB);
});
