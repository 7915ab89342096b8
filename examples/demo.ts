// Starts Berth with room for one model, asks two in turn, and shows how long each swap takes.
import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { whyNotReady } from "../src/api/readiness.ts";
import { GiB } from "../src/api/units.ts";
import { cacheDir } from "../src/cli/up/toolbox.ts";
import { Berth, keepSampling, placement } from "../test/support/berth.ts";
import { until } from "../test/support/processes.ts";

const MODELS = {
  smol: "hf://HuggingFaceTB/SmolLM2-360M-Instruct-GGUF:Q8_0",
  qwen: "hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF:Q4_K_M",
};
const QUESTIONS = ["What is the capital of France?", "Name three fruits.", "What colour is the sky?"];
const DEVICE_BYTES = 2 * GiB;
const names = Object.keys(MODELS);
const berth = new Berth();

/** All else is thrown away at the end, but the downloads are kept for the next run. */
async function start() {
  const [kept, nodeDir] = [join(cacheDir(), "demo-downloads"), join(berth.stateDir, "nodes", "node-1")];
  for (const dir of [kept, nodeDir]) mkdirSync(dir, { recursive: true });
  symlinkSync(kept, join(nodeDir, "downloads"));
  const started = berth.start(["--device-memory", String(DEVICE_BYTES)]);
  berth.process.stderr.pipe(process.stderr);
  await started;
}

async function leaveRoomForOne() {
  const sizes = await Promise.all(names.map(async (name) => (await berth.settled(name)).status.memory.totalBytes));
  await berth.setReserve(DEVICE_BYTES - Math.round(Math.max(...sizes) + Math.min(...sizes) / 2));
  console.log(`The node now has room for one of them: ${(await berth.node()).status.summary.memory}.`);
}

/** Resolves with why the models could not be had, if they could not. */
async function download() {
  await berth.apply(...names.map((name) => placement(name, { source: MODELS[name] })));
  const problems = async () => (await Promise.all(names.map((name) => berth.get(name)))).map(whyNotReady);
  const stopShowing = keepSampling(async () => {
    const lines = (await problems()).flatMap((problem, index) =>
      problem?.reason === "Downloading" ? [`${names[index]}: ${problem.message}`] : [],
    );
    if (lines.length > 0) console.log(`  ${lines.join("  ")}`);
  }, 2000);
  const outcome = await until(
    "the downloads",
    async () => {
      const pending = (await problems()).filter(Boolean);
      // A download that was cut resumes by itself.
      const failure = pending.find(
        ({ reason, message }) => !["Preparing", "Downloading"].includes(reason) && !message.includes("will resume"),
      );
      return (failure || pending.length === 0) && { failure };
    },
    3_600_000,
  );
  await stopShowing();
  return outcome.failure;
}

async function useGeneratedModels() {
  for (const [index, name] of names.entries()) {
    await berth.edit(name, {
      source: berth.generate(name, "small", index + 1, { largeVocabulary: true }),
    });
  }
}

async function ask(model, question) {
  const [evicted] = await berth.resident();
  const startedAt = performance.now();
  const answer = berth.stream(model, { messages: [{ role: "user", content: question }], max_tokens: 24 });
  await answer.begun;
  const milliseconds = Math.round(performance.now() - startedAt);
  const text = (await answer.done).tokens.join("").replace(/\s+/g, " ").trim();
  console.log(
    `${model} (${evicted ? `swapped in for ${evicted}` : "loaded"}, first token after ${milliseconds} ms)\n  ${text}`,
  );
}

for (const signal of ["SIGINT", "SIGTERM"])
  process.once(signal, () => berth.dispose().finally(() => process.exit(130)));
try {
  await start();
  console.log(`Applying ${Object.values(MODELS).join(" and ")}`);
  const failure = await download();
  if (failure) {
    console.log(`Hugging Face cannot be reached for these models: ${failure.message}`);
    console.log("Using two generated models instead. Their weights are random, so their answers are nonsense.");
    await useGeneratedModels();
  }
  await leaveRoomForOne();
  for (const question of QUESTIONS) {
    console.log(`\n> ${question}`);
    for (const model of names) await sleep(1000).then(() => ask(model, question));
  }
  await sleep(1000);
  console.log(`\n$ kubectl get modelplacements\n${await berth.kubectl(["get", "modelplacements"])}`);
} finally {
  await berth.dispose();
}
