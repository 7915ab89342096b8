import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { connect } from "node:net";
import { json } from "node:stream/consumers";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { MiB } from "../../src/api/units.ts";
import { responseTo } from "../../src/runtime/http.ts";
import { placeScripted, STAND_IN_ENGINE } from "../stand-ins/scripted-models.ts";
import { Berth, HELLO } from "../support/berth.ts";

const berth = new Berth();
const PATH = "/v1/chat/completions";
const MAX_CONNECTIONS = 40;

const chat = (model, padding = "") => JSON.stringify({ model, messages: HELLO, max_tokens: 1, padding });

/** On a connection of its own. */
function post(headers = {}) {
  const outgoing = request(berth.url + PATH, {
    method: "POST",
    agent: false,
    headers: { authorization: `Bearer ${berth.token}`, ...headers },
  });
  onTestFinished(() => void outgoing.on("error", () => undefined).destroy());
  return outgoing;
}

async function outcomeOf(outgoing) {
  const response = await responseTo(outgoing);
  return { status: response.statusCode, message: (await json(response)).error?.message };
}

beforeAll(async () => {
  await berth.start([
    ...STAND_IN_ENGINE,
    "--device-memory",
    "1Gi",
    "--max-connections",
    String(MAX_CONNECTIONS),
    "--max-body-memory",
    "48Mi",
  ]);
  await placeScripted(berth, "quick", {});
  await placeScripted(berth, "stuck", { promptMs: 600_000 });
});
afterAll(() => berth.dispose());

test("a body as large as a 20 MB image is served, and one past the limit is refused before it is sent", async () => {
  expect(await outcomeOf(post().end(chat("quick", Buffer.alloc(20e6).toString("base64"))))).toEqual({ status: 200 });
  const oversized = post({ "content-length": 32 * MiB + 1 });
  oversized.flushHeaders();
  expect(await outcomeOf(oversized)).toEqual({ status: 413, message: expect.stringContaining("32 MiB") });
});

test.each([PATH, "/mcp"])("JSON nested past the limit is refused on %s", async (path) => {
  const response = await berth.fetch(path, { body: "[".repeat(8 * MiB) });
  expect([response.status, (await response.json()).error.message]).toEqual([
    400,
    expect.stringContaining("128 levels"),
  ]);
});

test("a million bad messages get a short refusal, and cost the gateway little memory", async () => {
  const peakBytes = () =>
    1024 * /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${berth.part("gateway").pid}/status`, "utf8"))[1];
  const [before, messages] = [peakBytes(), Array(1_000_000).fill(1)];
  expect(await outcomeOf(post().end(JSON.stringify({ model: "quick", messages })))).toEqual({
    status: 400,
    message: "messages: expected a list of objects with a role that is not empty.",
  });
  await expect((await berth.mcp()).call("chat_completion", { messages })).rejects.toThrow(/20000 JSON values/);
  expect(peakBytes() - before).toBeLessThan(200 * MiB);
});

test("a pipelined request whose connection drops gives its room back", async () => {
  const head = (bytes) =>
    `POST ${PATH} HTTP/1.1\r\nhost: x\r\nx-api-key: ${berth.token}\r\ncontent-length: ${bytes}\r\n\r\n`;
  const socket = connect(new URL(berth.url).port, "127.0.0.1");
  socket.write(head(chat("stuck").length) + chat("stuck") + head(30 * MiB));
  const large = () => outcomeOf(post({ connection: "keep-alive" }).end(chat("quick", "x".repeat(25 * MiB))));
  await expect.poll(large).toMatchObject({ status: 429 });
  socket.destroy();
  await expect.poll(large).toEqual({ status: 200 });
});

test("bodies that wait cannot fill the gateway's memory, and their room comes back", async () => {
  const large = (model) => post().end(chat(model, "x".repeat(25 * MiB)));
  const waiting = large("stuck");
  await once(waiting, "finish");
  const refused = post({ "content-length": 25 * MiB });
  refused.flushHeaders();
  expect(await outcomeOf(refused)).toEqual({ status: 429, message: expect.stringContaining("--max-body-memory") });
  expect(await outcomeOf(post().end(chat("quick")))).toEqual({ status: 200 });
  waiting.on("error", () => undefined).destroy();
  await expect.poll(() => outcomeOf(large("quick")).catch(String)).toEqual({ status: 200 });
});

test("a connection past the limit is told so, and silent ones are closed", async () => {
  const silent = Array.from({ length: MAX_CONNECTIONS }, () => connect(new URL(berth.url).port, "127.0.0.1").resume());
  const closed = Promise.all(silent.map((socket) => once(socket, "close")));
  await Promise.all(silent.map((socket) => once(socket, "connect")));
  expect(await outcomeOf(post().end(chat("quick")))).toEqual({
    status: 429,
    message: expect.stringContaining("--max-connections"),
  });
  await closed;
  await expect.poll(() => outcomeOf(post().end(chat("quick")))).toEqual({ status: 200 });
});
