import { once } from "node:events";
import { createServer, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { placeScripted, STAND_IN_ENGINE } from "../stand-ins/scripted-models.ts";
import { Berth, HELLO } from "../support/berth.ts";
import { isRunning } from "../support/processes.ts";

const berth = new Berth();
const OTHER = "other ".repeat(4);
let mcp;

const active = () => berth.metric("node-1", "berth_requests_active");
const waiting = () => berth.metric("node-1", "berth_requests_waiting");

beforeAll(async () => {
  const timers = [
    "--max-wait",
    "200ms",
    "--drain-timeout",
    "5s",
    "--load-timeout",
    "10s",
    "--keep-alive",
    "1s",
    "--max-queued",
    "6",
    "--stall-timeout",
    "6s",
  ];
  await berth.start(["--device-memory", "200Mi", ...STAND_IN_ENGINE, ...timers], {
    LLAMA_ARG_TOOLS: "all",
    HF_TOKEN: "secret",
  });
  mcp = await berth.mcp();
  await placeScripted(berth, "other");
});
beforeEach(() => mcp.call("unload_model", { force: true }));
afterAll(() => berth.dispose());

test("a slow stream keeps every token though a swap is waiting", async () => {
  await placeScripted(berth, "slow", { tokenMs: 10 });
  const streaming = berth.stream("slow", { max_tokens: 300 });
  await streaming.begun;
  expect(await berth.ask("other")).toBe(OTHER);
  expect(streaming).toMatchObject({ tokens: { length: 300 }, finishReason: "length" });
});

test("an engine that generates for ever is killed at the drain deadline, or at once by force", async () => {
  const endless = await placeScripted(berth, "endless", { tokenMs: 20 });
  const drained = berth.stream("endless");
  await drained.begun;
  expect(await berth.ask("other")).toBe(OTHER);
  await expect(drained.done).rejects.toThrow(/make way for default\/other.*5s \(--drain-timeout\)/);

  const forced = berth.stream("endless");
  await forced.begun;
  expect((await mcp.call("unload_model", { model: "endless", force: true })).message).toBe("Unloaded default/endless.");
  await expect(forced.done).rejects.toThrow(/unloaded by force/);
  expect(endless.events("start").map(({ pid }) => isRunning(pid))).toEqual([false, false]);
  expect(await berth.metric("node-1", "berth_device_memory_bytes", { use: "claimed" })).toBe(0);
  expect(await berth.ask("other")).toBe(OTHER);
});

test("a load that outlasts the idle limit finishes, and shows as Loading meanwhile", async () => {
  await placeScripted(berth, "plodding", { loadMs: 3000 }, { idleTimeout: "500ms" });
  const answer = berth.ask("plodding");
  await expect.poll(async () => (await berth.get("plodding")).status.phase).toBe("Loading");
  expect(await answer).toBe("plodding ".repeat(4));
});

test("an engine that never becomes ready is stopped at the load deadline, and the queue moves on", async () => {
  const stuck = await placeScripted(berth, "stuck", { loadMs: 600_000 });
  const refusal = berth.ask("stuck").catch((error) => error);
  await expect.poll(() => stuck.events("start")).toHaveLength(1);
  expect(await berth.ask("other")).toBe(OTHER);
  expect(await refusal).toMatchObject({ status: 504, message: expect.stringContaining("--load-timeout") });
  expect(isRunning(stuck.events("start")[0].pid)).toBe(false);
});

test("a stream survives a slow load behind a buffering proxy that drops silent connections", async () => {
  await placeScripted(berth, "cold", { loadMs: 8000, tokenMs: 200 });
  const proxy = createServer((incoming, outgoing) => {
    const upstream = request(
      berth.url + incoming.url,
      { method: incoming.method, headers: incoming.headers, timeout: 3000 },
      async (response) => {
        outgoing.writeHead(response.statusCode, { "content-type": response.headers["content-type"] });
        // Like nginx, it buffers unless it is told not to.
        if (response.headers["x-accel-buffering"] === "no") response.pipe(outgoing);
        else outgoing.end(Buffer.concat(await response.toArray()));
      },
    );
    incoming.pipe(upstream.on("timeout", () => outgoing.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => proxy.close());

  const client = berth.openai.withOptions({ baseURL: `http://127.0.0.1:${proxy.address().port}/v1` });
  const arrivals = [];
  for await (const { choices } of await client.chat.completions.create({
    model: "cold",
    messages: HELLO,
    max_tokens: 5,
    stream: true,
  })) {
    arrivals.push({ delta: choices[0].delta, isUnfinished: (await active()) === 1 });
  }
  expect(arrivals.map(({ delta }) => delta)).toEqual([...Array(5).fill({ content: "cold " }), {}]);
  expect(arrivals[0].isUnfinished).toBe(true);
});

test("a request that is abandoned in the queue never reaches the engine", async () => {
  const single = await placeScripted(berth, "single", { tokenMs: 20 }, { parallel: 1 });
  const [first, second] = [new AbortController(), new AbortController()];
  await berth.stream("single", { user: "first" }, { signal: first.signal }).begun;
  const queued = berth.ask("single", { user: "second" }, { signal: second.signal }).catch(() => "aborted");
  await expect.poll(waiting).toBe(1);
  second.abort();
  await expect.poll(waiting).toBe(0);
  first.abort();
  await berth.ask("single", { user: "third" });
  expect(await queued).toBe("aborted");
  expect(single.events("request").map(({ user }) => user)).toEqual(["first", "third"]);
});

test.each([
  ["during prompt processing", "reading", { promptMs: 60_000 }, true],
  ["in mid-stream", "talking", { tokenMs: 20 }, true],
  ["during an answer that is not streamed", "silent", { tokenMs: 20 }, false],
])(
  "a client that leaves %s closes the engine's connection, and lets a swap proceed",
  async (_when, name, script, stream) => {
    const model = await placeScripted(berth, name, script);
    const client = new AbortController();
    berth
      .fetch("/v1/chat/completions", { body: { model: name, messages: HELLO, stream }, signal: client.signal })
      .then((response) => response.text())
      .catch(() => undefined);
    await expect.poll(() => model.events("request")).toHaveLength(1);
    await sleep(100);
    client.abort();
    await expect.poll(() => model.events("close"), { timeout: 2000 }).toHaveLength(1);
    await expect.poll(active).toBe(0);

    const second = new AbortController();
    berth.stream(name, {}, { signal: second.signal });
    await expect.poll(active).toBe(1);
    const swap = berth.ask("other", {}, { timeout: 4000 });
    await expect.poll(waiting).toBe(1);
    second.abort();
    expect(await swap).toBe(OTHER);
  },
);

test("a client that stops reading holds the engine back, and fills no buffer", async () => {
  const torrent = await placeScripted(berth, "torrent", { tokenBytes: 256 * 1024 });
  const response = await berth.fetch("/v1/chat/completions", {
    body: { model: "torrent", messages: HELLO, max_tokens: 400, stream: true },
  });
  await sleep(2500);
  expect(torrent.events("token").length).toBeLessThan(200);
  expect((await response.text()).match(/torrent/g)).toHaveLength(400);
});

test("an engine that exits at its start is quoted, backs off, and is tried again", async () => {
  const broken = await placeScripted(berth, "broken", { lastWords: "missing tensor output_norm" });
  await expect(berth.ask("broken")).rejects.toThrow(/502 [^]*exited with code 1[^]*missing tensor/);
  await expect(berth.stream("broken").done).rejects.toThrow(/502 [^]*missing tensor[^]*not be started again for/);
  expect(broken.events("start")).toHaveLength(1);
  await expect.poll(async () => findCondition(await berth.get("broken"), "Ready").reason).toBe("EngineFailed");

  broken.rescript({});
  await expect.poll(() => berth.ask("broken"), { interval: 300 }).toBe("broken ".repeat(4));
  await expect.poll(async () => findCondition(await berth.get("broken"), "Ready").status).toBe("True");
});

test("an engine that dies in mid-answer is an error in every client, never a normal finish", async () => {
  await placeScripted(berth, "mortal", { diesAfter: 3, tokenMs: 20 });
  const streaming = berth.stream("mortal");
  await expect(streaming.done).rejects.toThrow("The engine of mortal was ended by SIGKILL.");
  expect(streaming).toMatchObject({ tokens: { length: 3 }, finishReason: undefined });
  await expect(berth.ask("mortal")).rejects.toMatchObject({ status: 502, code: "engine_failed" });
  const anthropic = new Anthropic({ baseURL: berth.url, apiKey: berth.token, authToken: null, maxRetries: 0 });
  await expect(anthropic.messages.stream({ model: "mortal", messages: HELLO, max_tokens: 9 }).done()).rejects.toThrow(
    /ended by SIGKILL/,
  );
  expect(await berth.ask("mortal", { max_tokens: 2 })).toBe("mortal mortal ");
});

test("an answer that stops moving is cut at the stall deadline", async () => {
  await placeScripted(berth, "wedged", { promptMs: 600_000 });
  await expect(berth.ask("wedged")).rejects.toThrow("did not move for 6s (--stall-timeout)");
  expect(await active()).toBe(0);
});

test("a full queue refuses at once with 429", async () => {
  await placeScripted(berth, "popular", { loadMs: 2000 });
  const outcomes = await Promise.all(
    Array.from({ length: 8 }, () =>
      berth.ask("popular").then(
        () => 200,
        ({ status }) => status,
      ),
    ),
  );
  expect(outcomes.sort()).toEqual([...Array(6).fill(200), 429, 429]);
});

test("an engine inherits neither llama.cpp's variables nor secrets", async () => {
  const plain = await placeScripted(berth, "plain");
  await berth.ask("plain");
  const [{ env }] = plain.events("start");
  expect(env).toContain("GGML_RPC_NO_RDMA");
  expect(env.filter((name) => /LLAMA|TOKEN/.test(name))).toEqual([]);
});

test("a chat that outlasts an MCP client's patience returns what has been said", async () => {
  await placeScripted(berth, "rambling", { tokenMs: 100 });
  const rambling = mcp.call("chat_completion", { model: "rambling", messages: HELLO });
  expect(await rambling).toMatchObject({ content: expect.stringMatching(/^(rambling )+$/), finishReason: null });
  await expect.poll(active).toBe(0);
});
