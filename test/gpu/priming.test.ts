// Decides whether `--prime all` is safe on this card. A stop lands at another instruction each time, hence the cycles.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { median } from "../../bench/figures.ts";
import { formatBytes, MiB } from "../../src/api/units.ts";
import { timeBareCopy } from "../support/bare-copy.ts";
import { Berth, HELLO } from "../support/berth.ts";
import { until } from "../support/processes.ts";
import { card, describeOnCard, startOnCard } from "./on-card.ts";

const CYCLES = Number(process.env.BERTH_PRIMING_CYCLES ?? 20);
const [BLOCKED_MS, RELEASE_MS, SWAPS_TIMEOUT_MS] = [15_000, 2000, 240_000];
/** The use of a card moves by about this much by itself. */
const NOISE_BYTES = 32 * MiB;
const LEAST_SPEED = 0.9;
/** A time counts as slower from this much more. */
const slowerThan = (milliseconds) => 1.25 * milliseconds + 5;

describeOnCard("priming", () => {
  const [cycles, unproven] = [[], new Set()];
  let berth, usedAtRest, probeFile;

  const engineOf = (model) => berth.engines().find((engine) => engine.model === model);
  const primedEngineOf = (model) =>
    until(`Berth to hold a stopped engine of ${model}`, async () => {
      const isPrimed = await berth.metric("node-1", "berth_model_primed", { model: `default/${model}` });
      return isPrimed && engineOf(model)?.isStopped && engineOf(model);
    });
  const claimedBytes = () => berth.metric("node-1", "berth_device_memory_bytes", { device: card.uuid, use: "claimed" });

  /** The prompt is read afresh, since reuse may round differently. */
  const complete = (model) =>
    berth.openai.chat.completions.create(
      { model, messages: HELLO, max_tokens: 32, temperature: 0, cache_prompt: false },
      { timeout: 4 * BLOCKED_MS },
    );
  const greedyAnswer = async (model) => (await complete(model)).choices[0].message.content;

  /** How the loaded model and the driver's other users fare just now. */
  async function observe() {
    const { timings } = await complete("a");
    const askedAt = performance.now();
    const usedBytes = await card.usedBytes();
    const nvmlMs = performance.now() - askedAt;
    const claimed = await claimedBytes();
    const { openMs, pageableMs, pinnedMs } = await timeBareCopy(card, probeFile, BLOCKED_MS);
    const times = { promptMs: timings.prompt_ms, nvmlMs, cudaMs: openMs + pageableMs + pinnedMs };
    return { usedBytes, claimedBytes: claimed, tokensPerSecond: timings.predicted_per_second, ...times };
  }

  /** What the card holds beyond `usedBytes`, once that is nothing or the time is up. */
  async function leftBeyond(usedBytes) {
    const excess = async () => (await card.usedBytes()) - usedBytes;
    await until("the release", async () => (await excess()) <= NOISE_BYTES, RELEASE_MS).catch(() => undefined);
    return excess();
  }

  /** While a stays loaded, b is primed and then killed as it stands. */
  async function cycle() {
    const alone = await observe();
    await berth.edit("b", { prewarm: "Auto" });
    const { pid } = await primedEngineOf("b");
    const beside = await observe();
    expect(engineOf("b"), "the engine that was measured").toMatchObject({ pid, isStopped: true });
    await berth.edit("b", { prewarm: "Never" });
    await until("the stopped engine to end", () => !engineOf("b"));
    return { alone, beside, leftBytes: await leftBeyond(alone.usedBytes) };
  }

  const rise = ({ alone, beside }, figure) => beside[figure] - alone[figure];
  const typical = (side, figure) => median(cycles.map((each) => each[side][figure]));

  function check(title, body, timeoutMs) {
    unproven.add(title);
    const prove = async () => {
      await body();
      unproven.delete(title);
    };
    test(title, prove, timeoutMs);
  }

  function summary() {
    if (cycles.length === 0) return [];
    const most = (of) => formatBytes(Math.max(0, ...cycles.map(of)));
    const [held, charged] = ["usedBytes", "claimedBytes"].map((figure) => most((each) => rise(each, figure)));
    const both = (figure) => ["alone", "beside"].map((side) => typical(side, figure).toFixed(1)).join(" and ");
    return [
      `In ${cycles.length} cycles a primed engine held up to ${held}, was charged ${charged},`,
      `and left up to ${most(({ leftBytes }) => leftBytes)} when killed. Medians without and with it:`,
      `the loaded model ${both("tokensPerSecond")} tokens/s, and its prompt ${both("promptMs")} ms;`,
      `NVML ${both("nvmlMs")} ms; another program's context and copy ${both("cudaMs")} ms.`,
    ];
  }

  beforeAll(async () => {
    berth = new Berth();
    usedAtRest = await card.usedBytes();
    probeFile = join(berth.dir, "probe");
    writeFileSync(probeFile, Buffer.alloc(16 * MiB, "berth"));
    await startOnCard(berth, ["--prime", "all", "--conversation-cache", "0"], { prewarm: "Never" });
    await complete("a");
    while (cycles.length < CYCLES) cycles.push(await cycle());
  });

  afterAll(async () => {
    await berth.dispose();
    const verdict =
      unproven.size === 0
        ? [`Priming is SAFE on ${card.name} with this driver and build. You may use --prime all.`]
        : [`Priming is NOT SHOWN SAFE on ${card.name}. Leave --prime at cpu. Not shown:`, ...unproven];
    process.stdout.write(`\n${[...summary(), "", verdict.join("\n  - ")].join("\n")}\n\n`);
  });

  check("a primed engine holds no more of the card than the ledger charges it", () => {
    for (const each of cycles) expect(rise(each, "usedBytes")).toBeLessThanOrEqual(rise(each, "claimedBytes"));
  });

  check("it does not slow the loaded model", () => {
    expect(typical("beside", "tokensPerSecond")).toBeGreaterThan(LEAST_SPEED * typical("alone", "tokensPerSecond"));
    expect(typical("beside", "promptMs")).toBeLessThan(slowerThan(typical("alone", "promptMs")));
  });

  check("it neither blocks nor slows other users of the driver", () => {
    for (const figure of ["nvmlMs", "cudaMs"]) {
      expect(typical("beside", figure), figure).toBeLessThan(slowerThan(typical("alone", figure)));
      const worst = (side) => Math.max(...cycles.map((each) => each[side][figure]));
      expect(worst("beside"), figure).toBeLessThan(worst("alone") + 1000);
    }
  });

  check("killed while stopped, it gives all its memory back", async () => {
    for (const { leftBytes } of cycles) expect(leftBytes).toBeLessThanOrEqual(NOISE_BYTES);
    // Small leaks add up.
    expect(await leftBeyond(cycles[0].alone.usedBytes)).toBeLessThanOrEqual(NOISE_BYTES);
  });

  check(
    "resumed, it gives the same greedy answer as after a plain start",
    async () => {
      await card.leaveRoomForOne(berth, "a", usedAtRest);
      const plainAnswers = { b: await greedyAnswer("b"), a: await greedyAnswer("a") };
      expect(plainAnswers.a).not.toBe(plainAnswers.b);
      for (const model of ["a", "b"]) await berth.edit(model, { prewarm: "Auto" });
      for (let swap = 0; swap < CYCLES; swap++) {
        const model = swap % 2 === 0 ? "b" : "a";
        const { pid } = await primedEngineOf(model);
        expect(await greedyAnswer(model)).toBe(plainAnswers[model]);
        expect(engineOf(model)).toMatchObject({ pid, isStopped: false });
      }
    },
    SWAPS_TIMEOUT_MS,
  );
});
