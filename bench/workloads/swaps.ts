// One client, whose every request needs another model than the one that is loaded.
import { setTimeout as sleep } from "node:timers/promises";
import { dice } from "../../test/support/fleets.ts";
import { realModel } from "../../test/support/real-model.ts";
import { COMMON_WORDS } from "../../test/support/tokenizers.ts";
import { chat, GREETING, introduce, say } from "../client.ts";
import { startBareEngine, using } from "../contenders.ts";
import { mean, median } from "../figures.ts";
import { dropPages } from "../page-cache.ts";
import { fasterThan, ROUTER, TUNED_ROUTER } from "../targets.ts";

export const PAUSE_MS = 1500;
const [TOKENS, QUICK_SWAPS] = [4, 3];
const THOUSAND_WORDS = Array.from({ length: 1000 }, (_, index) => COMMON_WORDS[(index * 7) % COMMON_WORDS.length]);

const inTurn = (models, count) => Array.from({ length: count }, (_, turn) => models[turn % models.length]);

/** The same for every contender of a round. The last model is the one that is loaded at first. */
function atRandom(models, count, round) {
  const [random, order] = [dice(round + 1), [models.at(-1)]];
  while (order.length <= count) order.push(random.pick(...models.filter((model) => model !== order.at(-1))));
  return order.slice(1);
}

const continuing = (earlier) => [
  say(THOUSAND_WORDS.join(" ")),
  ...earlier.flatMap((content) => [{ role: "assistant", content }, say("Go on")]),
];

async function timeSwaps(server, models, order, assertHoldsOnly, habits) {
  const { pauseMs = PAUSE_MS, messagesAfter = () => GREETING, isCold = false } = habits;
  const { answers, check } = await introduce(server, models, messagesAfter([]), TOKENS);
  const earlier = new Map(models.map((model) => [model, [answers.get(model)]]));

  async function swapTo(model) {
    if (isCold) dropPages(server.fileOf(model));
    let looked;
    // Looking while the answer goes on gives the contender no rest before the next request.
    const onFirstToken = () => (looked = assertHoldsOnly(server, model)).catch(() => undefined);
    const [at, messages] = [Date.now(), messagesAfter(earlier.get(model))];
    const { firstTokenMs, text } = await chat(server, model.name, messages, TOKENS, { onFirstToken });
    earlier.get(model).push(text);
    await looked;
    check(model, text);
    return { model: model.name, at, firstTokenMs };
  }

  const [swaps, failures] = [[], []];
  for (const model of order) {
    if (pauseMs > 0) await sleep(pauseMs);
    await swapTo(model).then(
      (swap) => swaps.push(swap),
      ({ message }) => failures.push(message),
    );
  }
  const loads = server.loads?.() ?? [];
  const profile = swaps.flatMap(({ model, at, firstTokenMs }) => {
    const load = loads.find((each) => each.model === model && each.at >= at);
    return load ? [{ ...load, firstTokenMs }] : [];
  });
  return { firstTokenMs: swaps.map(({ firstTokenMs }) => firstTokenMs), profile, failures, answers: [...earlier] };
}

/** A cache that was restored wrongly would be just as quick, so an engine that never swapped must say the same. */
async function findStrayAnswers([model, answers], messagesAfter, setup) {
  const strays = [];
  await using(startBareEngine(model, setup), async (engine) => {
    for (const [turn, answer] of answers.entries()) {
      const { text } = await chat(engine, model.name, messagesAfter(answers.slice(0, turn)), TOKENS);
      if (text !== answer)
        strays.push(`In turn ${turn + 1}, ${model.name} said "${answer}", and without swaps "${text}".`);
    }
  });
  return strays;
}

function swapping({ shape, count = 2, swaps, orderOf = inTurn, average = median, beats, habits = {}, ...workload }) {
  const timeOf = ({ firstTokenMs }) => average(firstTokenMs);
  return {
    ...workload,
    models: { shape, count },
    figures: [{ title: `ms to the first token, ${average.name}`, of: timeOf }],
    targets: beats.map(([peer, factor]) => fasterThan(peer, factor, timeOf)),
    async run(contender, models, setup, round) {
      const order = orderOf(models, setup.isQuick ? QUICK_SWAPS : swaps, round);
      const assertHoldsOnly = await setup.hardware.watch(models[0], setup);
      const { answers, ...samples } = await using(contender.start(models, setup), (server) =>
        timeSwaps(server, models, order, assertHoldsOnly, habits),
      );
      if (contender.isBerth && habits.messagesAfter)
        samples.failures.push(...(await findStrayAnswers(answers[0], habits.messagesAfter, setup)));
      return samples;
    },
  };
}

// prettier-ignore
export const TARGET_SWAPS = [
  { id: "swap-small", title: "swap, 276 MB", shape: "small", swaps: 6, hasFloor: true, beats: [[ROUTER, 4], [TUNED_ROUTER, 2.5]] },
  { id: "swap-1b", title: "swap, 1.6 GB", shape: "1b", swaps: 6, hasFloor: true, beats: [[ROUTER, 2.3], [TUNED_ROUTER, 1.6]] },
  { id: "swap-8b", title: "swap, 8.5 GB", shape: "8b", swaps: 6, hasFloor: true, needsGpu: true, beats: [[TUNED_ROUTER, 1]] },
  { id: "conversation", title: "back to a 1,000-word conversation", shape: "small", swaps: 5, habits: { messagesAfter: continuing }, beats: [[ROUTER, 10]] },
].map(swapping);

export const FURTHER_SWAPS = [
  { id: "back-to-back", title: "swaps with no pause", swaps: 10, habits: { pauseMs: 0 } },
  // The median would hide the swaps for which a contender was not prepared.
  { id: "random", title: "five models in random order", count: 5, swaps: 10, orderOf: atRandom, average: mean },
  { id: "cold", title: "swap, cold page cache", swaps: 4, habits: { isCold: true }, peers: ["tuned", "ollama"] },
  {
    id: "real",
    title: "swap, SmolLM2-135M in F16",
    shape: "real",
    swaps: 4,
    prepare: ({ isOffline }) => realModel({ isOffline }),
  },
].map((workload) => swapping({ shape: "small", peers: ["tuned"], beats: [[TUNED_ROUTER, 1]], ...workload }));
