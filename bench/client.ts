import { createInterface } from "node:readline";
import { request } from "undici";

/** One streamed, greedy chat request. Gives the time to its first token, and its text. */
export async function chat({ url, token = "none" }, model, messages, maxTokens) {
  const body = JSON.stringify({ model, messages, max_tokens: maxTokens, temperature: 0, stream: true });
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const startedAt = performance.now();
  const response = await request(`${url}/v1/chat/completions`, { method: "POST", headers, body, reset: true });
  if (response.statusCode !== 200) throw new Error(`${response.statusCode}: ${await response.body.text()}`);
  let [firstTokenMs, text, isComplete] = [undefined, "", false];
  for await (const line of createInterface({ input: response.body })) {
    isComplete ||= line === "data: [DONE]";
    const content = line.startsWith("data: {") && JSON.parse(line.slice("data: ".length)).choices?.[0]?.delta?.content;
    if (!content) continue;
    firstTokenMs ??= performance.now() - startedAt;
    text += content;
  }
  if (!isComplete || firstTokenMs === undefined) throw new Error("The answer was cut.");
  return { firstTokenMs, text };
}

export function median(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}
