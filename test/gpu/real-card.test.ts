import { execFileSync } from "node:child_process";
import { afterAll, beforeAll, expect, test } from "vitest";
import { MiB } from "../../src/api/units.ts";
import { findOnPath } from "../../src/runtime/programs.ts";
import { Berth } from "../support/berth.ts";
import { COMMON_WORDS } from "../support/tokenizers.ts";
import { card, describeOnCard, startOnCard } from "./on-card.ts";

describeOnCard("swapping", () => {
  const answers = {};
  let berth, usedAtRest;

  beforeAll(async () => {
    berth = new Berth();
    usedAtRest = await card.usedBytes();
    await startOnCard(berth);
    await card.leaveRoomForOne(berth, "a", usedAtRest);
  });
  afterAll(() => berth.dispose());

  test("the card is known by the UUID and the free memory that nvidia-smi gives", async ({ skip }) => {
    skip(!findOnPath("nvidia-smi"), "nvidia-smi is not on PATH");
    const query = ["--id", card.uuid, "--query-gpu=memory.free", "--format=csv,noheader,nounits"];
    const freeBytes = Number(execFileSync("nvidia-smi", query, { encoding: "utf8" })) * MiB;
    expect(Math.abs(card.totalBytes - (await card.usedBytes()) - freeBytes)).toBeLessThan(64 * MiB);
    expect((await berth.get("a")).status.homes[0].shards[0].device).toBe(card.uuid);
  });

  test("a model loads onto the card, and is charged at least what it holds", async () => {
    answers.a = await berth.ask("a");
    const { weightsBytes, kvBytes, hostBytes } = (await berth.get("a")).status.memory;
    const held = (await card.usedBytes()) - usedAtRest;
    expect(held).toBeGreaterThan(weightsBytes + kvBytes - hostBytes);
    await expect
      .poll(() => berth.metric("node-1", "berth_device_memory_bytes", { device: card.uuid, use: "claimed" }))
      .toBeGreaterThan(held - 64 * MiB);
  });

  test("two models take turns, each with its own answer", async () => {
    for (const model of [..."bababa"]) {
      expect(await berth.ask(model)).toBe((answers[model] ??= await berth.ask(model)));
      expect(await berth.resident()).toEqual([model]);
    }
    expect(answers.a).not.toBe(answers.b);
  });

  test("a conversation's tokens are not read again after a swap", async () => {
    const continued = (messages) =>
      berth.openai.chat.completions.create({ model: "a", messages, max_tokens: 4, temperature: 0 });
    const opening = { role: "user", content: `${COMMON_WORDS.join(" ")} `.repeat(80) };
    const { choices, usage } = await continued([opening]);
    await berth.ask("b");
    expect(await berth.resident()).toEqual(["b"]);
    const { timings } = await continued([opening, choices[0].message, { role: "user", content: "Go on" }]);
    expect(timings.cache_n).toBeGreaterThan(0.95 * usage.prompt_tokens);
  });

  test("when an unload returns, the driver shows the memory free", async () => {
    await (await berth.mcp()).call("unload_model");
    expect((await card.usedBytes()) - usedAtRest).toBeLessThan(64 * MiB);
  });
});
