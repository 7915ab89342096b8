import { createInterface } from "node:readline";
import { request } from "undici";

export const say = (content) => ({ role: "user", content });
export const GREETING = [say("Hello")];

/** One streamed, greedy chat request. It opens a connection of its own, unless it is given one to keep. */
export async function chat({ url, token = "none" }, model, messages, maxTokens, { connection, onFirstToken } = {}) {
  const body = JSON.stringify({ model, messages, max_tokens: maxTokens, temperature: 0, stream: true });
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const transport = connection ? { dispatcher: connection } : { reset: true };
  const startedAt = performance.now();
  const response = await request(`${url}/v1/chat/completions`, { method: "POST", headers, body, ...transport });
  if (response.statusCode !== 200) throw new Error(`${response.statusCode}: ${await response.body.text()}`);
  const arrivals = [];
  let [text, isComplete] = ["", false];
  for await (const line of createInterface({ input: response.body })) {
    isComplete ||= line === "data: [DONE]";
    const content = line.startsWith("data: {") && JSON.parse(line.slice("data: ".length)).choices?.[0]?.delta?.content;
    if (!content) continue;
    text += content;
    if (arrivals.push(performance.now() - startedAt) === 1) onFirstToken?.();
  }
  if (!isComplete || arrivals.length === 0) throw new Error("The answer was cut.");
  const tokensPerSecond = (1000 * (arrivals.length - 1)) / (arrivals.at(-1) - arrivals[0]);
  return { firstTokenMs: arrivals[0], tokensPerSecond, text };
}

/** Asks each model once. Gives their answers, and `check`, which throws if a text is another model's. */
export async function introduce(server, models, messages, maxTokens) {
  const answers = new Map();
  for (const model of models) answers.set(model, (await chat(server, model.name, messages, maxTokens)).text);
  const check = (model, text) => {
    const other = models.find((each) => each.seed !== model.seed && answers.get(each) === text);
    if (other) throw new Error(`${model.name} gave the answer of ${other.name}.`);
  };
  for (const [model, text] of answers) check(model, text);
  return { answers, check };
}
