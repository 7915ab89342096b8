import { closeSync, openSync, readdirSync, rmSync, statSync, truncateSync, writeSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { Berth } from "../support/berth.ts";
import { debianLlama, debianLlamaMissing, defaultLlama } from "../support/programs.ts";

const say = (content) => ({ role: "user", content });
/** About 400 tokens of a tiny model, which has one for each byte. */
const story = (topic) => [say(`${topic} `.repeat(200).slice(0, 300))];
const goOn = (messages, { text }) => [...messages, { role: "assistant", content: text }, say("Go on")];

/** One slot, a model `other` that takes it, and helpers for a model of each test's own. */
function oneSlot(findLlama, flags = []) {
  const berth = new Berth();
  const dir = join(berth.stateDir, "nodes", "node-1", "conversations");
  beforeAll(async () => {
    await berth.start(["--device-memory", "200Mi", "--llama-cpp", await findLlama(), ...flags]);
    await berth.place("other", { source: berth.generate("other", "tiny", 9) });
  });
  afterAll(() => berth.dispose());
  const files = () => readdirSync(dir).flatMap((name) => (name.endsWith(".slot") ? [join(dir, name)] : []));
  const placed = [];
  // Conversations are deleted with their model.
  afterEach(async () => {
    for (const name of placed.splice(0)) await berth.remove(name);
    await expect.poll(files).toEqual([]);
  });
  return {
    berth,
    dir,
    files,
    async place(name, spec = {}, shape = "tiny") {
      await berth.place(name, { source: berth.generate(name, shape), ...spec });
      placed.push(name);
    },
    async turn(model, messages) {
      const request = { model, messages, max_tokens: 4, temperature: 0, logprobs: true };
      const { choices, timings } = await berth.openai.chat.completions.create(request);
      const [{ message, logprobs }] = choices;
      return { text: message.content, odds: logprobs.content[0].logprob, reused: timings.cache_n };
    },
    async evict() {
      await berth.ask("other", { messages: [say("")], max_tokens: 1 });
      expect(await berth.resident()).toEqual(["other"]);
    },
  };
}

const builds = [
  ["conda-forge's build", defaultLlama],
  [
    `Debian's build${debianLlamaMissing ? ` (skipped: ${debianLlamaMissing})` : ""}`,
    !debianLlamaMissing && debianLlama,
  ],
];

for (const [title, findLlama] of builds) {
  describe.skipIf(!findLlama)(title, () => {
    const { berth, dir, files, place, turn, evict } = oneSlot(findLlama);

    test("two conversations come back after a swap, with the answers that they would have had", async () => {
      await place("kept");
      const starts = [story("ships"), [say(story("trains")[0].content.repeat(2))]];
      const next = [];
      for (const messages of starts) next.push(goOn(messages, await turn("kept", messages)));
      await evict();
      expect(statSync(dir).mode & 0o777).toBe(0o700);

      const resumed = [await turn("kept", next[1]), await turn("kept", next[0])];
      expect(resumed[0].reused).toBeGreaterThan(600);
      expect(resumed[1].reused).toBeGreaterThan(300);
      const counted = () =>
        berth.metric("node-1", "berth_conversation_tokens_total", { model: "default/kept", use: "reused" });
      await expect.poll(counted).toBe(resumed[0].reused + resumed[1].reused);

      await place("twin");
      for (const messages of starts) await turn("twin", messages);
      expect(await turn("twin", next[1])).toEqual({ ...resumed[0], odds: expect.closeTo(resumed[0].odds, 2) });
    });

    test("a conversation outlasts another request that takes its slot, and a switch that measures speed", async () => {
      await place("kept");
      const next = goOn(story("ships"), await turn("kept", story("ships")));
      await evict();
      await berth.ask("kept");
      await evict();
      await (await berth.mcp()).call("switch_model", { model: "kept" });
      expect((await turn("kept", next)).reused).toBeGreaterThan(300);
    });

    test("a draft's proposals are still accepted after a swap", async () => {
      const source = berth.generate("drafted");
      await place("drafted", { draft: source, contextLength: 1024 });
      const next = goOn(story("ships"), await turn("drafted", story("ships")));
      await (await berth.mcp()).call("unload_model", { model: "drafted" });
      const request = { model: "drafted", messages: next, max_tokens: 24, temperature: 0 };
      const { timings } = await berth.openai.chat.completions.create(request);
      expect(timings.draft_n_accepted).toBeGreaterThan(timings.draft_n / 2);
    });

    test("a model that cannot reuse what is restored gives the right answer", async () => {
      await place("recurrent", {}, "recurrent");
      const first = await turn("recurrent", story("ships"));
      await (await berth.mcp()).call("unload_model", { model: "recurrent" });
      expect(files()).toHaveLength(1);
      const again = await turn("recurrent", story("ships"));
      expect(again).toMatchObject({ text: first.text, odds: expect.closeTo(first.odds, 2) });
    });
  });
}

describe("what is saved", () => {
  const { berth, dir, files, place, turn, evict } = oneSlot(defaultLlama, ["--conversation-cache", "3Mi"]);

  test.each([
    ["missing", (path) => rmSync(path)],
    ["gone with its folder", () => rmSync(dir, { recursive: true })],
    ["cut short", (path) => truncateSync(path, 100_000)],
    [
      "overwritten in part",
      (path) => {
        const file = openSync(path, "r+");
        writeSync(file, Buffer.alloc(200_000, 0x55), 0, 200_000, 100_000);
        closeSync(file);
      },
    ],
  ])("a file that is %s costs only time", async (_, damage) => {
    await place("kept");
    const first = await turn("kept", story("ships"));
    await evict();
    damage(files()[0]);
    expect(await turn("kept", story("ships"))).toEqual(first);
  });

  test("a conversation is not taken for another's earlier state because they share a long beginning", async () => {
    await place("kept");
    const prompts = ["x", "y"].map((letter) => "s".repeat(150) + letter.repeat(100));
    const ask = async (prompt) =>
      (await berth.openai.completions.create({ model: "kept", prompt, max_tokens: 1 })).timings;
    for (const prompt of prompts) {
      await ask(prompt);
      await evict();
    }
    expect((await ask(prompts[0])).cache_n).toBeGreaterThan(240);
  });

  test("it outlives the agent, and not a change of the model's settings or its file", async () => {
    await place("kept");
    await turn("kept", story("ships"));
    await berth.restart("node-1", "SIGTERM");
    expect((await turn("kept", story("ships"))).reused).toBeGreaterThan(300);
    await evict();
    await berth.edit("kept", { contextLength: 4096 });
    expect((await turn("kept", story("ships"))).reused).toBe(0);
    await evict();
    berth.generate("kept", "tiny", 5);
    expect((await turn("kept", story("ships"))).reused).toBe(0);
  });

  test("the oldest conversation makes way, and one beyond the limit is not saved", async () => {
    for (const name of ["early", "late", "vast"]) await place(name);
    const long = [say(story("ships")[0].content.repeat(3))];
    for (const name of ["early", "late"]) await turn(name, story("ships"));
    await turn("vast", long);
    await evict();
    await expect.poll(files).toHaveLength(1);
    expect((await turn("late", story("ships"))).reused).toBeGreaterThan(300);
    expect([(await turn("early", story("ships"))).reused, (await turn("vast", long)).reused]).toEqual([0, 0]);
  });

  test("saving stops for a model that reuses nothing, and is tried again later", async () => {
    await place("restless");
    const saved = [];
    for (const letter of "abcdefgh") {
      await berth.openai.completions.create({ model: "restless", prompt: letter.repeat(100), max_tokens: 1 });
      await evict();
      saved.push((await berth.metric("node-1", "berth_conversation_bytes")) > 0);
    }
    expect(saved).toEqual([true, true, true, false, false, false, false, true]);
  });
});
