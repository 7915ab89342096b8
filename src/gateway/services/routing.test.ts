import fc from "fast-check";
import { expect, test } from "vitest";
import { conversationOf } from "./conversation.ts";
import { parseStart } from "./json-start.ts";
import { Router } from "./routing.ts";

const CHAT = "/v1/chat/completions";
const SYSTEM = "Be brief. ".repeat(500);
const [user, assistant] = ["user", "assistant"].map((role) => (content) => ({ role, content }));
const LATER = [assistant("Yes."), user("Go on.")];

const placementOn = (heads, spec) => ({
  metadata: { uid: "u" },
  spec: { parallel: 2, idleTimeout: "30m", residency: "OnDemand", ...spec },
  status: { homes: [...heads].map((head) => ({ head, shards: [{ node: head, device: "gpu0" }] })) },
});
const chat = (topic, later = []) => ({
  path: CHAT,
  body: Buffer.from(
    JSON.stringify({ messages: [{ role: "system", content: SYSTEM }, user(`Topic ${topic}`), ...later] }),
  ),
});
const SHORT = { path: CHAT, body: JSON.stringify({ messages: [user("Hello")] }) };
const TOPICS = Array.from({ length: 300 }, (_, topic) => topic);

const marked = (text) => [{ type: "text", text, cache_control: { type: "ephemeral" } }];
const chatMl = (text) =>
  `<|im_start|>system\n${SYSTEM}<|im_end|><|im_start|>user\n${text}<|im_end|><|im_start|>assistant\n`;

test.each([
  [
    CHAT,
    (text) => ({ messages: [user(SYSTEM), user(text)] }),
    (text) => ({ n: 1, messages: [user(SYSTEM), user(text), ...LATER] }),
  ],
  [
    "/v1/messages",
    (text) => ({ system: SYSTEM, messages: [user(marked(text))] }),
    (text) => ({ messages: [user(text), ...LATER], system: marked(SYSTEM) }),
  ],
  [
    "/v1/responses",
    (text) => ({ instructions: SYSTEM, input: text }),
    (text) => ({ instructions: SYSTEM, input: [user(text), { type: "function_call" }, user("More")] }),
  ],
  [
    "/v1/completions",
    (text) => ({ prompt: chatMl(text) }),
    (text) => ({ prompt: [`${chatMl(text)}Yes.${chatMl("More")}`] }),
  ],
  ["/v1/completions", (text) => ({ prompt: text + SYSTEM }), (text) => ({ prompt: `${text}${SYSTEM} and so on` })],
])("on %s, a later turn is the same conversation, and another opening is not", (path, first, later) => {
  const nameOf = (body) => conversationOf(path, JSON.stringify(body));
  expect(nameOf(later("Ships"))).toBe(nameOf(first("Ships")));
  expect(nameOf(first("Trains"))).not.toBe(nameOf(first("Ships")));
});

test("a conversation keeps its name when it grows to 30 MB, of which only the start is read", () => {
  const { body } = chat(1, [...LATER, user("x".repeat(30e6))]);
  expect(conversationOf(CHAT, body.fill("!", 2 ** 21))).toBe(conversationOf(CHAT, chat(1).body));
  const [one, other] = ["a", "b"].map((letter) => conversationOf(CHAT, chat(letter.repeat(2e6)).body));
  expect(one).not.toBe(other);
});

test("any JSON object can be cut anywhere, and none of them fails to get a name", () => {
  const text = fc.string({ unit: fc.constantFrom('"', "\\", "\u0001", "é", "😀", "{", "]", ":", "a") });
  const value = fc.oneof(
    fc.jsonValue(),
    fc.array(fc.dictionary(fc.oneof(text, fc.constant("content")), fc.oneof(text, fc.jsonValue()))),
  );
  fc.assert(
    fc.property(value, fc.nat(2), (messages, indent) => {
      const json = Buffer.from(JSON.stringify({ messages, prompt: messages, input: messages }, null, indent));
      for (let cut = 0; cut < Math.min(json.length, 200); cut++) expect(parseStart(json, cut)).toBeTypeOf("object");
      for (const path of [CHAT, "/v1/completions", "/v1/responses"])
        expect(conversationOf(path, json.toString().padEnd(2000))).toBeTypeOf("string");
    }),
    { seed: 1 },
  );
});

test("gateways agree, conversations spread, and the loss of a home moves only its own", () => {
  const headsOn = (heads, later) =>
    TOPICS.map((topic) => new Router().homesFor(placementOn(heads), chat(topic, later))[0].head);
  const first = headsOn("abc");
  expect(headsOn("cab", LATER)).toEqual(first);
  for (const head of "abc") expect(first.filter((each) => each === head).length).toBeGreaterThan(70);
  expect(headsOn("ab").filter((head, topic) => head !== first[topic]).length).toBe(
    first.filter((head) => head === "c").length,
  );
});

test("a conversation passes over its home while that is full, or has refused", () => {
  const [router, placement] = [new Router(), placementOn("ab")];
  const best = () => router.homesFor(placement, chat(1))[0];
  const own = best();
  const first = router.dispatch(placement, own);
  expect(best()).toBe(own);
  const second = router.dispatch(placement, own);
  expect(best()).not.toBe(own);
  first("cancelled");
  expect(best()).toBe(own);
  second("refused");
  expect(best()).not.toBe(own);
});

test("short requests fill a loaded home before they load another, and spread over loaded ones", () => {
  const heads = (placement, router = new Router()) =>
    [1, 2, 3].map(() => {
      const [home] = router.homesFor(placement, SHORT);
      router.dispatch(placement, home);
      return home.head;
    });
  expect(heads(placementOn("ab"))).toEqual(["a", "a", "b"]);
  expect(heads(placementOn("ab", { residency: "Pinned" }))).toEqual(["a", "b", "a"]);
  const [router, placement] = [new Router(), placementOn("ab")];
  router.dispatch(placement, placement.status.homes[1])("answered");
  expect(heads(placement, router)).toEqual(["b", "b", "a"]);
});

test("the body of a request for a model with one home is not read", () => {
  const question = { path: CHAT, body: "{".repeat(2000) };
  expect(new Router().homesFor(placementOn("a"), question)).toHaveLength(1);
  expect(() => new Router().homesFor(placementOn("ab"), question)).toThrow(SyntaxError);
});
