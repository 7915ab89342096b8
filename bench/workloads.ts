import { statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { descendantsOf } from "../test/support/processes.ts";
import { COMMON_WORDS } from "../test/support/tokenizers.ts";
import { chat } from "./client.ts";
import { BARE_ENGINE } from "./contenders.ts";

// `run` gives `{ samples, discarded }`: milliseconds, and the number of requests that failed or did not count.

const PAUSE_MS = 1500;
const say = (content) => ({ role: "user", content });
const GREETING = [say("Hello")];

/** Whether exactly one process is large enough to hold a model, and is too small to hold two. */
function holdsOneModel({ pid }, { path }) {
  const modelBytes = statSync(path).size;
  const holders = descendantsOf(pid).filter(({ bytes }) => bytes > 0.75 * modelBytes);
  return holders.length === 1 && holders[0].bytes < 2 * modelBytes + 128 * 2 ** 20;
}

/** Asks two models in turn, so that every request is a swap. The first request to each only warms the caches. */
async function alternate(server, models, swaps, messagesFor) {
  const result = { samples: [], discarded: 0 };
  const answers = new Map();
  for (let turn = 0; turn < swaps + 2; turn++) {
    await sleep(PAUSE_MS);
    const model = models[turn % 2];
    const { firstTokenMs, text } = await chat(server, model.name, messagesFor(answers.get(model) ?? []), 4);
    answers.set(model, [...(answers.get(model) ?? []), text]);
    if (turn < 2) continue;
    if (holdsOneModel(server, model)) result.samples.push(firstTokenMs);
    else result.discarded++;
  }
  const [first, second] = models.map((model) => answers.get(model)[0]);
  if (first === second) throw new Error("Both names gave the same answer, so one model answered for the other.");
  return result;
}

const swap = (shape, title) => ({
  id: `swap-${shape}`,
  title,
  models: { shape, count: 2 },
  target: 2,
  run: (server, models) => alternate(server, models, 6, () => GREETING),
});

const THOUSAND_WORDS = Array.from({ length: 1000 }, (_, index) => COMMON_WORDS[(index * 7) % COMMON_WORDS.length]).join(
  " ",
);

const conversation = {
  id: "conversation",
  title: "back to a 1,000-word conversation, 276 MB",
  models: { shape: "small", count: 2 },
  run: (server, models) =>
    alternate(server, models, 2, (earlier) => [
      say(THOUSAND_WORDS),
      ...earlier.flatMap((content) => [{ role: "assistant", content }, say("Go on")]),
    ]),
};

const crowd = {
  id: "crowd",
  title: "12 clients, 5 requests each, 3 models (all of it)",
  models: { shape: "small", count: 3 },
  async run(server, models) {
    for (const { name } of models) await chat(server, name, GREETING, 4);
    await sleep(PAUSE_MS);
    let discarded = 0;
    const client = async (index) => {
      for (let turn = 0; turn < 5; turn++)
        await chat(server, models[(index + turn) % 3].name, GREETING, 8).catch(() => discarded++);
    };
    const startedAt = performance.now();
    await Promise.all(Array.from({ length: 12 }, (_, index) => client(index)));
    return { samples: [performance.now() - startedAt], discarded };
  },
};

const resident = {
  id: "resident",
  title: "a loaded model, 7 MB",
  models: { shape: "tiny", count: 1 },
  floor: BARE_ENGINE,
  async run(server, [{ name }]) {
    const samples = [];
    for (let turn = 0; turn < 400; turn++) samples.push((await chat(server, name, GREETING, 1)).firstTokenMs);
    return { samples: samples.slice(100), discarded: 0 };
  },
};

export const WORKLOADS = [swap("small", "swap, 276 MB"), swap("1b", "swap, 1.6 GB"), conversation, crowd, resident];
