// The cluster as one pool: two nodes with room for one model each, and real engines.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { deferred } from "../../src/runtime/time.ts";
import { startModelHost } from "../stand-ins/model-host.ts";
import { Berth, keepSampling } from "../support/berth.ts";
import { until } from "../support/processes.ts";

const MODELS = ["a", "b", "c", "d"];
const NODES = ["node-1", "node-2"];
const berth = new Berth();
let host;

beforeAll(async () => {
  for (const [index, name] of MODELS.entries()) berth.generate(name, "tiny", index + 1);
  host = await startModelHost();
  const env = { NODE_EXTRA_CA_CERTS: join(berth.dir, "ca.crt"), NO_PROXY: "127.0.0.1" };
  writeFileSync(env.NODE_EXTRA_CA_CERTS, host.ca);
  await berth.start(["--nodes", "2", "--device-memory", "180Mi", "--allow-host", new URL(host.storeUrl).host], env);
  for (const name of MODELS) await berth.settled(name);
});
afterAll(async () => {
  await berth.dispose();
  host.close();
});

const headOf = async (name) => (await berth.get(name)).status.homes[0].head;
const total = async (metric, labels) =>
  (await Promise.all(NODES.map((node) => berth.metric(node, metric, labels)))).reduce((a, b) => a + b);
const loads = () => total("berth_load_duration_seconds_count");

async function neighbours() {
  const heads = await Promise.all(MODELS.map(headOf));
  return NODES.map((node) => MODELS.filter((_, index) => heads[index] === node)).find(({ length }) => length > 1);
}

/** Resolves with the placement that moved, once the pair has a node each and answers with no load. */
async function separated(pair) {
  await until("the pair to part", async () => (await headOf(pair[0])) !== (await headOf(pair[1])), 60_000);
  for (const name of pair) await berth.ask(name);
  const before = await loads();
  for (const name of [...pair, ...pair]) await berth.ask(name);
  await sleep(1500);
  expect(await loads()).toBe(before);
  const placements = await Promise.all(pair.map((name) => berth.get(name)));
  return placements
    .filter(({ status }) => status.move)
    .sort((a, b) => b.status.move.since.localeCompare(a.status.move.since))[0];
}

test("one client that alternates between two models gets them a node each, and is told why", async () => {
  const pair = (await neighbours()).slice(0, 2);
  const [from, texts] = [await headOf(pair[0]), [await berth.ask(pair[0]), await berth.ask(pair[1])]];
  let turn = 0;
  const stop = keepSampling(() => berth.ask(pair[turn++ % 2]), 1000);
  const { metadata, status } = await separated(pair);
  for (const [index, text] of (await stop()).entries()) expect(text).toBe(texts[index % 2]);

  expect(status.move).toMatchObject({ phase: "Done", from: `${from}/cpu`, to: status.homes[0] });
  expect(status.move.reason).toMatch(/swapped with default\/\w 3 times in about \d+s on node-\d\/cpu/);
  expect(status.conditions.map(({ type }) => type)).toEqual(["Ready"]);
  expect(berth.log("operator")).toMatch(new RegExp(`default/${metadata.name}.*Moved from ${from}/cpu`));
  expect(await berth.metric("operator", "berth_home_moves_total", { phase: "Done" })).toBe(1);
});

test("when the busy pair changes, a home moves under queued and streaming requests, and none fails", async () => {
  const pair = (await neighbours()).slice(-2);
  const stops = [...pair, ...pair].map((name) =>
    keepSampling(() => berth.stream(name, { max_tokens: 24, ignore_eos: true }).done, 0),
  );
  await separated(pair);
  const answers = (await Promise.all(stops.map((stop) => stop()))).flat();
  expect(new Set(answers.map(({ finishReason }) => finishReason))).toEqual(new Set(["length"]));
  expect(await berth.metric("operator", "berth_home_moves_total", { phase: "Done" })).toBe(2);
});

test("a model is downloaded to its new node while the old one serves", async () => {
  const pair = ["remote-a", "remote-b"];
  const files = pair.map((name, index) =>
    host.add(`${name}.gguf`, readFileSync(join(berth.modelsDir, `${MODELS[index]}.gguf`))),
  );
  for (const name of pair) {
    await berth.place(name, { source: `${host.storeUrl}/${name}.gguf`, devices: ["node-1/cpu"] });
    await berth.edit(name, { devices: null });
  }
  const download = deferred();
  for (const file of files) file.send = (response, part) => download.promise.then(() => response.end(part));
  let turn = 0;
  const stop = keepSampling(() => berth.ask(pair[turn++ % 2]), 300);

  const { metadata } = await until("a move", async () =>
    (await Promise.all(pair.map((name) => berth.get(name)))).find((found) => findCondition(found, "Moving")),
  );
  await sleep(1500);
  const waiting = await berth.get(metadata.name);
  expect([waiting.status.homes[0].head, findCondition(waiting, "Ready").status]).toEqual(["node-1", "True"]);
  download.resolve();
  await separated(pair);
  await stop();
  expect(await berth.resident("node-2")).toEqual([metadata.name]);
});

const SYSTEM = { role: "system", content: "You keep the harbour's log, and you answer briefly. ".repeat(22) };

async function reusedTokens(messages) {
  const { choices, timings } = await berth.openai.chat.completions.create({ model: "twin", messages, max_tokens: 1 });
  messages.push({ role: "assistant", content: choices[0].message.content ?? "" }, { role: "user", content: "Go on." });
  return { reused: timings.cache_n, all: timings.cache_n + timings.prompt_n };
}

test("with replicas, short requests load one home, and a conversation finds its prefix after a restart", async () => {
  await berth.place("twin", { source: (await berth.get("a")).spec.source, replicas: 2 });
  await until("both homes", async () => (await berth.get("twin")).status.homes.length === 2);
  const loaded = () => total("berth_model_resident", { model: "default/twin" });
  await Promise.all([berth.ask("twin"), berth.ask("twin"), berth.ask("twin")]);
  expect(await loaded()).toBe(1);

  // It ends with the first conversation that goes to the second home.
  const conversations = [];
  while (conversations.length < 20 && (await loaded()) < 2) {
    const cargo = `Ship ${conversations.length} brings ${"timber, salt and rope, ".repeat(12)}`;
    const messages = [SYSTEM, { role: "user", content: cargo }];
    conversations.push({ messages, first: await reusedTokens(messages) });
  }
  expect(await loaded()).toBe(2);

  await berth.restart("gateway");
  for (const { messages, first } of conversations.slice(-2).reverse())
    expect((await reusedTokens(messages)).reused).toBeGreaterThanOrEqual(first.all - 1);
});
