// Moves between two simulated GPUs of one node, with a scripted engine, so that they can be made slow or made to fail.
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { GiB, MiB } from "../../src/api/units.ts";
import { standInDriver } from "../stand-ins/driver.ts";
import { placeScripted, STAND_IN_ENGINE } from "../stand-ins/scripted-models.ts";
import { Berth, keepSampling } from "../support/berth.ts";
import { until } from "../support/processes.ts";

const [FIRST, SECOND] = [1, 2].map((digit) => `GPU-${String(digit).repeat(8)}-2222-3333-4444-555555555555`);
const PAIR = ["x", "y"];
const SCRIPT = { tokenMs: 20 };
const berth = new Berth();
const models = {};
let driver;

const statusOf = async (name) => (await berth.get(name)).status;
const reaches = (phase, names) =>
  until(`a move to be ${phase}`, async () => {
    for (const name of names) if ((await statusOf(name)).move?.phase === phase) return name;
  });

beforeAll(async () => {
  const cards = [FIRST, SECOND].map((uuid) => ({ uuid, bytes: GiB, name: "Stand-in 1G" }));
  driver = await standInDriver(join(berth.dir, "driver"), cards);
  await berth.start([...STAND_IN_ENGINE, "--max-wait", "1500ms"], driver.env);
  await berth.setReserve(0);
  for (const name of PAIR) {
    models[name] = await placeScripted(berth, name, SCRIPT, { contextLength: 20_000, devices: [FIRST] });
    await berth.edit(name, { devices: null });
  }
});
afterAll(() => berth.dispose());

test("a move that fails is abandoned, the next outlives its leader, and no answer is cut", async () => {
  const release = driver.hold(process.pid, SECOND, 900 * MiB);
  let turn = 0;
  const stopTurns = keepSampling(() => berth.ask(PAIR[turn++ % 2]), 100);
  const failed = await reaches("Abandoned", PAIR);
  expect(await statusOf(failed)).toMatchObject({
    homes: [{ shards: [{ device: FIRST }] }],
    move: { failures: 1, problem: expect.stringContaining("programs outside Berth hold 900 MiB") },
  });

  // Its rival tries next. A frozen operator cannot end that move, whatever the agent does meanwhile.
  const mover = await reaches("Preparing", PAIR);
  expect(mover).not.toBe(failed);
  process.kill(berth.part("operator").pid, "SIGSTOP");
  release();
  await stopTurns();
  const cancel = new AbortController();
  const answer = berth.stream(mover, { max_tokens: 10_000 }, { signal: cancel.signal });
  await answer.begun;
  await berth.restart("operator");
  await reaches("Done", [mover]);
  expect((await statusOf(mover)).homes).toMatchObject([{ shards: [{ device: SECOND }] }]);

  expect(await berth.ask(mover)).toContain(mover);
  expect(models[mover].events("start").at(-1).gpu).toBe(SECOND);
  const tokensAtSwitch = answer.tokens.length;
  await expect.poll(() => answer.tokens.length).toBeGreaterThan(tokensAtSwitch + 50);
  cancel.abort();
  await expect.poll(() => berth.engines().length).toBe(1);
  expect(await berth.ask(failed)).toContain(failed);
});

test("get_status tells of a move, and unload_model ends it", async () => {
  const [pair, { call }] = [["p", "q"], await berth.mcp()];
  for (const name of PAIR) await berth.remove(name);
  for (const name of pair) {
    await placeScripted(berth, name, { loadMs: 2500 }, { contextLength: 20_000, devices: [FIRST] });
    await berth.edit(name, { devices: null });
  }
  let turn = 0;
  const stopTurns = keepSampling(() => berth.ask(pair[turn++ % 2]), 100);
  const { model, message } = await until("a move", async () => (await call("get_status")).moving[0]);
  await Promise.all([stopTurns(), call("unload_model", { model })]);
  expect(message).toContain(`Moving from node-1/${FIRST} to node-1/${SECOND}. It swapped with`);
  expect((await statusOf(model)).move).toMatchObject({ phase: "Abandoned", problem: "A task unloaded it." });
});
