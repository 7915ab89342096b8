import { once } from "node:events";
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
