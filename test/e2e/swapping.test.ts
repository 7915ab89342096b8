import { truncateSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { readProc } from "../../src/runtime/process-table.ts";
import { Berth, keepSampling } from "../support/berth.ts";

const MAX_WAIT_MS = 1000;
const berth = new Berth();
const text = {};
let mcp;

const phase = async (name) => (await berth.get(name)).status.phase;

/** The models whose engine has taken its KV cache, whatever the ledger says. */
function loadedModels() {
  return berth.engines().flatMap(({ pid, model }) => {
    const ownKibibytes = /RssAnon:\s+(\d+)/.exec(readProc(`${pid}/status`) ?? "")?.[1];
    return ownKibibytes / 1024 > 32 ? [model] : [];
  });
}

beforeAll(async () => {
  await berth.start(["--device-memory", "200Mi", "--max-wait", `${MAX_WAIT_MS}ms`]);
  mcp = await berth.mcp();
  for (const [index, name] of ["a", "b"].entries()) {
    await berth.place(name, { source: berth.generate(name, "tiny", index + 1) });
    text[name] = await berth.ask(name);
  }
});
beforeEach(() => mcp.call("unload_model", { force: true }));
afterAll(() => berth.dispose());

test("a stream ends whole before the swap, and the two models are never in memory together", async () => {
  // Without priming, so that an engine that overshoots its stop for an instant is not taken for a loaded one.
  await berth.edit("b", { prewarm: "Never" });
  onTestFinished(() => berth.edit("b", { prewarm: "Auto" }));
  const streaming = berth.stream("a", { max_tokens: 600 });
  await streaming.begun;
  const stopSampling = keepSampling(loadedModels, 100);
  const tokensWhenAsked = streaming.tokens.length;
  expect(await berth.ask("b")).toBe(text.b);

  expect(tokensWhenAsked).toBeLessThan(600);
  expect(await streaming.done).toMatchObject({ finishReason: "length", tokens: { length: 600 } });
  const samples = await stopSampling();
  expect(samples).toContainEqual(["a"]);
  expect(samples.filter((models) => models.length > 1)).toEqual([]);
});

test("a model is never evicted before it has served the request that loaded it", async () => {
  const before = await berth.loads();
  for (let round = 0; round < 50; round++) {
    await mcp.call("unload_model");
    const answers = await Promise.all([berth.ask("a"), sleep([0, 10, 100][round % 3]).then(() => berth.ask("b"))]);
    expect(answers).toEqual([text.a, text.b]);
  }
  expect((await berth.loads()) - before).toBe(100);
});

test("interleaved requests are served in groups", async () => {
  const before = await berth.loads();
  const models = [..."ababab"];
  expect(await Promise.all(models.map((model) => berth.ask(model)))).toEqual(models.map((model) => text[model]));
  expect((await berth.loads()) - before).toBeLessThanOrEqual(3);
});

test("a flood of one model does not starve another", async () => {
  const floods = Array.from({ length: 8 }, () => keepSampling(() => berth.ask("a", { max_tokens: 40 }), 0));
  await expect.poll(() => berth.metric("node-1", "berth_requests_waiting")).toBeGreaterThan(0);
  // The flood outlasts this deadline many times over, so only a starved request can miss it.
  expect(await berth.ask("b", {}, { timeout: 15 * MAX_WAIT_MS })).toBe(text.b);
  for (const answers of await Promise.all(floods.map((stop) => stop()))) expect(answers.length).toBeGreaterThan(0);
});

test("a pinned model goes on answering while its neighbour drains, and later requests wait their turn", async () => {
  await berth.place("pinned", { source: berth.generate("pinned", "tiny", 3), contextLength: 256, residency: "Pinned" });
  await expect.poll(() => berth.resident()).toEqual(["pinned"]);
  const slow = new AbortController();
  await berth.stream("a", { max_tokens: 7000 }, { signal: slow.signal }).begun;
  const order = [];
  const b = berth.ask("b").finally(() => order.push("b"));
  await sleep(MAX_WAIT_MS + 200);
  const laterA = berth.ask("a").finally(() => order.push("a"));
  await expect
    .poll(async () => (await mcp.call("get_status")).waiting.find(({ model }) => model === "a")?.reason)
    .toContain("make way for default/b");

  expect(await berth.ask("pinned")).toMatch(/^( w\d+){4}$/);
  expect(order).toEqual([]);
  slow.abort();
  expect(await Promise.all([b, laterA])).toEqual([text.b, text.a]);
  expect(order).toEqual(["b", "a"]);
  expect(await berth.loads("pinned")).toBe(1);
  await expect(mcp.call("unload_model", { model: "pinned" })).rejects.toThrow(/is pinned/);
  await berth.remove("pinned");
  await expect.poll(() => berth.resident()).toEqual(["a"]);
});

test("a model that is too large is refused with both figures, and evicts nothing", async () => {
  await berth.ask("a");
  await berth.place("huge", { source: `file://${berth.modelsDir}/b.gguf`, contextLength: 500_000 });
  const refusal = await berth.ask("huge", {}, { timeout: 1000 }).catch((error) => error);
  expect(refusal).toMatchObject({ status: 422, code: "model_does_not_fit" });
  expect(refusal.message).toMatch(
    /needs an estimated 3\.\d+ GiB .* available is 200 MiB on node-1\/cpu.*lower contextLength/,
  );
  expect(await berth.resident()).toEqual(["a"]);
  expect(await berth.edit("huge", { contextLength: 512 })).toMatchObject({ status: { homes: [{ head: "node-1" }] } });
  expect(await berth.ask("huge")).toBe(text.b);
  await berth.remove("huge");
});

test("a file that is truncated after it was placed is refused by name, evicts nothing, and heals when replaced", async () => {
  await berth.place("fragile", { source: berth.generate("fragile", "tiny", 2) });
  await berth.ask("a");
  truncateSync(join(berth.modelsDir, "fragile.gguf"), 3_000_000);
  await expect(berth.ask("fragile")).rejects.toThrow(/422 .*fragile\.gguf is truncated/);
  expect(await berth.resident()).toEqual(["a"]);
  await expect.poll(() => phase("fragile")).toBe("Failed");

  berth.generate("fragile", "tiny", 2);
  await expect.poll(() => phase("fragile")).toBe("Warm");
  expect(await berth.ask("fragile")).toBe(text.b);
  await berth.remove("fragile");
});

test("an edit lets the answer in progress finish, and the next request gets the new model", async () => {
  await berth.place("edited", { source: `file://${berth.modelsDir}/a.gguf` });
  const streaming = berth.stream("edited", { max_tokens: 1000 });
  await streaming.begun;
  await berth.edit("edited", { source: `file://${berth.modelsDir}/b.gguf` });
  expect(await berth.ask("edited")).toBe(text.b);
  expect((await streaming.done).tokens).toHaveLength(1000);
  await berth.remove("edited");
});

test("a suspended model holds nothing and refuses requests until it is resumed", async () => {
  await berth.ask("a");
  const suspended = await berth.edit("a", { residency: "Suspended" });
  await expect(berth.ask("a")).rejects.toMatchObject({ status: 422, code: "model_suspended" });
  await expect.poll(() => berth.engines().map(({ model }) => model)).not.toContain("a");
  await expect.poll(() => phase("a")).toBe("Suspended");
  expect(findCondition(await berth.get("a"), "Ready")).toMatchObject({
    status: "False",
    observedGeneration: suspended.metadata.generation,
  });
  await berth.edit("a", { residency: "OnDemand" });
  expect(await berth.ask("a")).toBe(text.a);
});

test("an idle model is released on time, however often it is looked at", async () => {
  await berth.place("brief", { source: `file://${berth.modelsDir}/a.gguf`, idleTimeout: "1s" });
  await berth.ask("brief");
  expect(await berth.resident()).toEqual(["brief"]);
  const stopLooking = keepSampling(
    () => Promise.all([mcp.call("get_status"), mcp.call("list_models"), berth.openai.models.list()]),
    100,
  );
  await expect.poll(() => berth.engines().map(({ model }) => model), { interval: 200 }).not.toContain("brief");
  await stopLooking();
  expect(
    await berth.metric("node-1", "berth_unload_duration_seconds_count", { model: "default/brief", cause: "idle" }),
  ).toBe(1);
  await berth.remove("brief");
});

test("restarting the operator and the gateway disturbs neither a loaded model nor its idle timer", async () => {
  await berth.place("steady", { source: `file://${berth.modelsDir}/a.gguf`, idleTimeout: "10s" });
  await berth.ask("steady");
  const engines = () =>
    berth
      .engines()
      .filter(({ model }) => model === "steady")
      .map(({ pid }) => pid);
  const before = engines();
  await Promise.all([berth.restart("operator"), berth.restart("gateway")]);

  await expect.poll(() => berth.metric("operator", "berth_agent_connected"), { timeout: 10_000 }).toBe(1);
  await expect.poll(() => phase("steady")).toBe("Resident");
  expect(engines()).toEqual(before);
  await expect.poll(() => phase("steady")).toBe("Warm");
  expect(engines()).toEqual([]);
  expect(await berth.loads("steady")).toBe(1);
});
