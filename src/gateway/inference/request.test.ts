import { expect, test } from "vitest";
import { parseRequest } from "./request.ts";

const outputOf = (path, body) =>
  parseRequest(path, Buffer.from(JSON.stringify({ model: "m", messages: [{ role: "user" }], ...body }))).outputTokens;

test("the most that a request can generate counts only the limits that its route honours", () => {
  expect(outputOf("/v1/chat/completions", { max_completion_tokens: 50, n: 3 })).toBe(150);
  expect(outputOf("/v1/chat/completions", { max_output_tokens: 50 })).toBeUndefined();
  expect(outputOf("/v1/chat/completions", { max_tokens: 50, n_predict: -1 })).toBeUndefined();
  expect(outputOf("/v1/completions", { max_tokens: 10, prompt: ["a", "b"] })).toBe(20);
  expect(outputOf("/v1/completions", { max_tokens: 10, prompt: [1, 2, 3] })).toBe(10);
  expect(outputOf("/v1/embeddings", { input: "a" })).toBe(0);
});

const LINK = "http://127.0.0.1/a.png";
const image = (url) => ({ type: "image_url", image_url: { url } });
const chat = (message) => outputOf("/v1/chat/completions", { max_tokens: 1, messages: [{ role: "user", ...message }] });

test("a link to an image is refused, whatever type the things around it claim", () => {
  expect(() => chat({ content: [image(LINK)] })).toThrow("fetches no link");
  expect(() => chat({ content: [image("file://a.png")] })).toThrow("fetches no link");
  expect(() => chat({ type: "tool_use", content: [image(LINK)] })).toThrow("fetches no link");
  const input = [{ role: "user", content: [{ type: "input_image", image_url: LINK }] }];
  expect(() => outputOf("/v1/responses", { type: "tool_use", input })).toThrow("fetches no link");
});

test("a link in text or in a tool's input passes, and an image leaves the request without a limit", () => {
  expect(chat({ content: [{ type: "text", text: LINK }] })).toBe(1);
  expect(chat({ content: [{ type: "tool_use", input: image(LINK) }] })).toBe(1);
  expect(chat({ content: [image("data:image/png;base64,AAAA")] })).toBeUndefined();
});
