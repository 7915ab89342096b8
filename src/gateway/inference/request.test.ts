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
