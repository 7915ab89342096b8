import { readFileSync } from "node:fs";
import { join } from "node:path";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ownArguments } from "../../src/llama/arguments.ts";
import { LlamaBuild } from "../../src/llama/build.ts";
import { ALLOWED_FLAGS } from "../../src/api/engine-args.ts";
import { Berth, HELLO, placement } from "./berth.ts";
import { startEngine, until } from "./processes.ts";

const CHAT_MODELS = ["alpha", "beta", "gamma"];

/** The main job on one build of llama.cpp: three models, room for one, and every route through its official client. */
export function servingSuite(findLlama) {
  const berth = new Berth();
  const expected = {};
  let llama;

  const alone = async (model, args, use) => {
    const engine = await startEngine(llama, ["--model", join(berth.modelsDir, `${model}.gguf`), ...args]);
    return use(new OpenAI({ baseURL: `${engine.url}/v1`, apiKey: "none" }), engine).finally(engine.stop);
  };

  beforeAll(async () => {
    llama = await findLlama();
    await berth.start(["--device-memory", "160Mi", "--llama-cpp", llama]);
    await berth.apply(
      ...CHAT_MODELS.map((name, index) => placement(name, { source: berth.generate(name, "tiny", index + 1) })),
      placement("embed", { source: berth.generate("embed", "embedding") }),
      placement("rank", { source: berth.generate("rank", "rerank") }),
    );
    for (const model of CHAT_MODELS) {
      expected[model] = await alone(model, ["--ctx-size", "8192"], async (client) => {
        const { choices } = await client.chat.completions.create({
          model,
          messages: HELLO,
          max_tokens: 16,
          temperature: 0,
        });
        return choices[0].message.content;
      });
    }
  });
  afterAll(() => berth.dispose());

  test("each request is answered by the model that it names, with the engine's own greedy text", async () => {
    expect(new Set(Object.values(expected)).size).toBe(3);
    for (const model of [...CHAT_MODELS, ...CHAT_MODELS.toReversed()]) {
      expect(await berth.ask(model, { max_tokens: 16 })).toBe(expected[model]);
      expect(await berth.resident()).toEqual([model]);
    }
  });

  test("the next engine is primed within its charge, and is the one that then answers", async () => {
    // On a busy machine the race to stop so small a model can be lost, and it is then primed after its next load.
    await until("beta to be primed", async () => {
      await berth.ask("beta");
      await berth.ask("alpha");
      return until("it", () => berth.metric("node-1", "berth_model_primed", { model: "default/beta" }), 3000);
    });
    const primed = berth.engines().find(({ model }) => model === "beta");
    expect(primed.isStopped).toBe(true);
    const ownKibibytes = /RssAnon:\s+(\d+)/.exec(readFileSync(`/proc/${primed.pid}/status`, "utf8"))[1];
    expect(ownKibibytes / 1024).toBeLessThan(25);

    expect(await berth.ask("beta", { max_tokens: 16 })).toBe(expected.beta);
    expect(berth.engines().find(({ model }) => model === "beta")).toMatchObject({ pid: primed.pid, isStopped: false });
  });

  test("the engine is given the lean flags that its build has", async () => {
    await berth.ask("alpha");
    expect(berth.engines()[0].command).toMatch(
      /--fit off --cache-ram 0 --ctx-checkpoints \d .* --no-warmup --no-webui/,
    );
  });

  test("the engine knows every flag that a placement may pass", async () => {
    const { flags } = await LlamaBuild.inspect(join(llama, "llama-server"), berth.dir);
    expect(ownArguments(ALLOWED_FLAGS, flags).filter((flag) => flag.startsWith("--") && !flags.has(flag))).toEqual([]);
  });

  test("a streamed answer has the same text, and its usage", async () => {
    const stream = berth.openai.chat.completions.stream({
      model: "gamma",
      messages: HELLO,
      max_tokens: 16,
      temperature: 0,
      stream_options: { include_usage: true },
    });
    expect(await stream.finalChatCompletion()).toMatchObject({
      model: "gamma",
      choices: [{ message: { content: expected.gamma }, finish_reason: "length" }],
      usage: { completion_tokens: 16 },
    });
  });

  test("completions and responses are served", async () => {
    const prompt = "user: Hello\nassistant:";
    const completion = await berth.openai.completions.create({
      model: "alpha",
      prompt,
      max_tokens: 16,
      temperature: 0,
    });
    expect(completion.choices[0].text).toMatch(/^( w\d+){16}$/);
    const request = { model: "beta", input: "Hello", max_output_tokens: 16, temperature: 0 };
    expect((await berth.openai.responses.create(request)).output_text).toBe(expected.beta);
    let streamed = "";
    for await (const event of await berth.openai.responses.create({ ...request, stream: true }))
      streamed += event.delta ?? "";
    expect(streamed).toBe(expected.beta);
  });

  test("Anthropic's client gets messages, streams, counts, models and its own errors", async () => {
    const anthropic = new Anthropic({ baseURL: berth.url, apiKey: berth.token, authToken: null, maxRetries: 0 });
    const request = { model: "alpha", messages: HELLO, max_tokens: 16, temperature: 0 };
    expect((await anthropic.messages.create(request)).content[0].text).toBe(expected.alpha);
    expect(await anthropic.messages.stream({ ...request, model: "beta" }).finalText()).toBe(expected.beta);
    expect((await anthropic.messages.countTokens({ model: "beta", messages: HELLO })).input_tokens).toBeGreaterThan(5);
    expect((await anthropic.models.list()).data.map(({ id }) => id)).toContain("gamma");
    await expect(anthropic.messages.create({ ...request, model: "nope" })).rejects.toMatchObject({
      status: 404,
      error: { type: "error", error: { type: "not_found_error" } },
    });
  });

  test("an embedding model needs no flags, even for an input longer than the engine's default batch", async () => {
    const input = ["river stone", "paper cloud ".repeat(400)];
    const own = await alone("embed", ["--embeddings", "--ubatch-size", "1024"], (client) =>
      client.embeddings.create({ model: "embed", input }),
    );
    const { data } = await berth.openai.embeddings.create({ model: "embed", input });
    expect(data.map(({ embedding }) => embedding.length)).toEqual([128, 128]);
    expect(data[0].embedding).not.toEqual(data[1].embedding);
    for (const [row, { embedding }] of data.entries()) {
      for (const [column, value] of embedding.entries()) expect(value).toBeCloseTo(own.data[row].embedding[column], 2);
    }
  });

  test("a reranking model needs no flags", async () => {
    const body = { model: "rank", query: "river", documents: ["stone garden", "silver letter", "winter market"] };
    const { results } = await (await berth.fetch("/v1/rerank", { body })).json();
    expect(results.map(({ index }) => index).sort()).toEqual([0, 1, 2]);
    expect(new Set(results.map((result) => result.relevance_score)).size).toBe(3);
  });

  test("a request for the wrong kind of model names the right route, and loads nothing", async () => {
    await berth.ask("alpha");
    const loads = await berth.loads();
    await expect(berth.openai.embeddings.create({ model: "beta", input: "x" })).rejects.toThrow(
      /400 .*chat model.*\/v1\/chat\/completions/,
    );
    await expect(berth.ask("embed")).rejects.toThrow(/400 .*embedding model.*\/v1\/embeddings/);
    expect(await berth.loads()).toBe(loads);
  });

  test("an oversized prompt gets 400 with the fix, streamed or not", async () => {
    const messages = [{ role: "user", content: "x".repeat(9000) }];
    for (const answer of [berth.ask("alpha", { messages }), berth.stream("alpha", { messages }).done].map((sent) =>
      sent.catch((error) => error),
    )) {
      expect(await answer).toMatchObject({
        status: 400,
        code: "context_length_exceeded",
        message: expect.stringContaining("spec.contextLength"),
      });
    }
  });

  test("requests that would together overfill the context wait, and none fails", async () => {
    await berth.place("narrow", {
      source: `file://${berth.modelsDir}/alpha.gguf`,
      contextLength: 1024,
      kvCache: "q8_0",
    });
    const long = (letter) => ({ messages: [{ role: "user", content: letter.repeat(500) }], max_tokens: 200 });
    const answers = await Promise.all([..."abcd"].map((letter) => berth.stream("narrow", long(letter)).done));
    expect(answers.map(({ tokens }) => tokens.length)).toEqual([200, 200, 200, 200]);
    const unlimited = await Promise.all([1, 2].map(() => berth.stream("narrow").done));
    expect(unlimited.map(({ finishReason }) => finishReason)).toEqual(["length", "length"]);
  });

  test("an architecture that the build does not know is refused by name, and evicts nothing", async () => {
    await berth.ask("alpha");
    await berth.place("alien", { source: berth.generate("alien", "unsupported") });
    await expect(berth.ask("alien")).rejects.toThrow(/422 .*alien.gguf has the architecture "no-such-family"/);
    expect(await berth.resident()).toContain("alpha");
  });

  test.each(["tiny", "qwen3", "swa", "moe"])(
    "the weights and KV cache of the %s shape are sized as the engine reports",
    async (shape) => {
      const { status } = await berth.place(`sized-${shape}`, {
        source: berth.generate(`sized-${shape}`, shape),
        prewarm: "Never",
      });
      const args = [
        "--ctx-size",
        "8192",
        "--parallel",
        "4",
        "--kv-unified",
        "--fit",
        "off",
        "--no-warmup",
        "--verbosity",
        "4",
      ];
      const output = await alone(`sized-${shape}`, args, async (_client, engine) => engine.output);
      const reported = (buffer) =>
        [...output.matchAll(new RegExp(`${buffer} buffer size = +([0-9.]+) MiB`, "g"))].reduce(
          (total, [, size]) => total + size * 2 ** 20,
          0,
        );
      expect(status.memory.kvBytes / reported("KV")).toBeCloseTo(1, 2);
      expect(status.memory.weightsBytes / reported("model")).toBeCloseTo(1, 2);
    },
  );
}
