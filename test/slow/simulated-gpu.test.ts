import { spawn } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { Nvml } from "../../src/agent/devices/nvml.ts";
import { findCondition } from "../../src/api/conditions.ts";
import { GiB, MiB } from "../../src/api/units.ts";
import { standInDriver } from "../stand-ins/driver.ts";
import { placeScripted, STAND_IN_ENGINE } from "../stand-ins/scripted-models.ts";
import { Berth, keepSampling } from "../support/berth.ts";
import { isRunning } from "../support/processes.ts";

const GPU = "GPU-11111111-2222-3333-4444-555555555555";
const HIDDEN = "GPU-99999999-2222-3333-4444-555555555555";
/** Estimated at a little over half of the card. */
const HALF = { contextLength: 20_000 };
const berth = new Berth();
let driver, mcp;

const ledger = async () => (await mcp.call("get_cluster_details")).nodes[0].devices[0];

function foreignProcess() {
  const child = spawn("sleep", ["600"], { stdio: "ignore" });
  onTestFinished(() => void child.kill());
  return child;
}

beforeAll(async () => {
  driver = await standInDriver(join(berth.dir, "driver"), [
    { uuid: HIDDEN, bytes: 2 * GiB, name: "Stand-in Other" },
    { uuid: GPU, bytes: GiB, name: "Stand-in 1G" },
  ]);
  await berth.start([...STAND_IN_ENGINE, "--max-wait", "1500ms"], { ...driver.env, CUDA_VISIBLE_DEVICES: "GPU-1111" });
  mcp = await berth.mcp();
  expect((await berth.node()).status.devices).toEqual([
    { id: GPU, name: "Stand-in 1G", kind: "Gpu", totalBytes: GiB, allocatableBytes: 512 * MiB },
  ]);
  await berth.setReserve(0);
});
beforeEach(() => mcp.call("unload_model", { force: true }));
afterAll(() => berth.dispose());

test("the binding reads names, memory and processes by UUID, and reports the driver's errors", async () => {
  process.env.NVIDIA_STAND_IN_DIR = driver.env.NVIDIA_STAND_IN_DIR;
  const nvml = await Nvml.open(driver.library);
  const [first, second] = [foreignProcess(), foreignProcess()];
  driver.hold(first.pid, HIDDEN, 300 * MiB);
  driver.hold(second.pid, HIDDEN, 5 * MiB);

  expect(await nvml.count()).toBe(2);
  expect(await nvml.gpu(1)).toEqual({ index: 1, uuid: GPU, name: "Stand-in 1G" });
  const reading = await nvml.read(HIDDEN);
  expect(reading).toMatchObject({ totalBytes: 2 * GiB, usedBytes: 305 * MiB, processes: { length: 2 } });
  expect(reading.processes).toEqual(
    expect.arrayContaining([
      { pid: first.pid, bytes: 300 * MiB },
      { pid: second.pid, bytes: 5 * MiB },
    ]),
  );
  await expect(nvml.read("GPU-none")).rejects.toThrow("code 6");
  expect(await Nvml.open("libno-such-library.so")).toBeUndefined();
});

test("a request cites outside use, and succeeds once that memory is released", async () => {
  const model = await placeScripted(berth, "guest", { holds: 500 * MiB }, HALF);
  const foreign = foreignProcess();
  const release = driver.hold(foreign.pid, GPU, 700 * MiB);
  await expect(berth.ask("guest")).rejects.toThrow(
    /503 .*needs 5\d\d MiB on GPU-1111.*324 MiB is available: programs outside Berth hold 700 MiB/,
  );
  expect(model.events("start")).toEqual([]);

  const answer = berth.ask("guest");
  await sleep(300);
  release();
  expect(await answer).toBe("guest ".repeat(4));
  expect(model.events("start")).toMatchObject([{ gpu: GPU }]);
  expect(isRunning(foreign.pid)).toBe(true);
});

test("the next engine starts only once the driver shows the last one's memory free", async () => {
  await placeScripted(berth, "lingering", { holds: 500 * MiB, holdsAs: "late" }, HALF);
  const next = await placeScripted(berth, "next", { holds: 500 * MiB }, HALF);
  await berth.ask("lingering");
  const answer = berth.ask("next");
  await expect.poll(() => berth.engines()).toEqual([]);
  await sleep(2000);
  expect(next.events("start")).toEqual([]);
  driver.hold("late", GPU, 0)();
  expect(await answer).toBe("next ".repeat(4));
});

test("where the driver names no process, Berth's own memory is still not counted as outside use", async () => {
  onTestFinished(driver.hideProcesses());
  onTestFinished(driver.hold("desktop", GPU, 200 * MiB));
  for (const name of ["left", "right"]) await placeScripted(berth, name, { holds: 450 * MiB }, HALF);
  for (const name of ["left", "right", "left", "right"]) {
    expect(await berth.ask(name)).toBe(`${name} `.repeat(4));
    expect((await ledger()).outsideBytes).toBe(200 * MiB);
  }
});

test("a model that is seen to hold more than its estimate is charged that", async () => {
  await placeScripted(berth, "greedy", { holds: 800 * MiB }, HALF);
  await berth.ask("greedy");
  await expect.poll(ledger).toMatchObject({ claimedBytes: 800 * MiB, outsideBytes: 0 });
});

test("a driver that fails shows in the node's conditions and refuses loads, until it recovers", async () => {
  await placeScripted(berth, "patient", {}, HALF);
  const recover = driver.fail(15);
  onTestFinished(recover);
  await expect(berth.ask("patient")).rejects.toThrow(/503 .*GPU is lost/);
  await expect
    .poll(async () => findCondition(await berth.node(), "Ready"))
    .toMatchObject({ status: "False", message: expect.stringContaining("GPU is lost") });
  recover();
  expect(await berth.ask("patient")).toBe("patient ".repeat(4));
});

test.each([
  ["its engine", "orphaning", (engine) => process.kill(engine, "SIGKILL")],
  ["the agent", "bereaved", () => berth.restart("node-1")],
])(
  "a child that holds memory is ended when %s is killed, and its memory is never shown free before",
  async (_who, name, kill) => {
    const model = await placeScripted(berth, name, { holds: 500 * MiB, childHolds: true }, HALF);
    const bystander = foreignProcess();
    await berth.ask(name);
    const [[engine], [child]] = [model.events("start"), model.events("hold")];
    // The ledger is read first, so a child that runs after it was running when the ledger was read.
    const stopSampling = keepSampling(async () => ({ ...(await ledger()), isHeld: isRunning(child.pid) }));
    await sleep(100);
    await kill(engine.pid);

    await expect.poll(() => [isRunning(engine.pid), isRunning(child.pid)], { timeout: 10_000 }).toEqual([false, false]);
    const whileHeld = (await stopSampling()).filter(({ isHeld }) => isHeld);
    expect(whileHeld.length).toBeGreaterThan(0);
    expect(whileHeld.filter(({ availableBytes }) => availableBytes > 524 * MiB)).toEqual([]);
    await expect.poll(ledger).toMatchObject({ availableBytes: GiB });
    expect(isRunning(bystander.pid)).toBe(true);
    expect(await berth.ask(name)).toBe(`${name} `.repeat(4));
  },
);
