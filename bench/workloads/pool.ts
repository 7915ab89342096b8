// Two models that share a node become busy, and swap each other out until one of them is moved.
import { setTimeout as sleep } from "node:timers/promises";
import { orderBy } from "../../src/api/collections.ts";
import { chat, GREETING, introduce } from "../client.ts";
import { using } from "../contenders.ts";
import { CPU } from "../cpu.ts";
import { largest } from "../figures.ts";
import { atMost, NONE_FAILED } from "../targets.ts";

const [CHANGES, TOKENS, THINKING_MS, LIMIT_SECONDS] = [2, 8, 100, 30];
/** How long the pair stays busy after the limit: twice what a model may keep its turn while another waits. */
const PROOF_MS = 10_000;

const lastSwapOf = ({ lastSwapSeconds }) => largest(lastSwapSeconds);

/** Two models whose only homes are on one node, and which have least in common with the last pair. */
async function nextPair(server, models, last) {
  const homes = new Map();
  for (const model of models) homes.set(model, await server.nodesOf(model));
  const [pair] = models
    .flatMap((first, index) => models.slice(index + 1).map((second) => [first, second]))
    .filter((both) => new Set(both.flatMap((model) => homes.get(model))).size === 1)
    .sort(orderBy((both) => both.filter((model) => last.includes(model)).length));
  if (!pair || pair.every((model) => last.includes(model))) throw new Error("No other two models share a node.");
  return pair;
}

async function keepBusy(server, model, check, limitAt) {
  const failures = [];
  let answersAfterLimit = 0;
  while (Date.now() < limitAt + PROOF_MS) {
    try {
      check(model, (await chat(server, model.name, GREETING, TOKENS)).text);
      if (Date.now() > limitAt) answersAfterLimit++;
    } catch ({ message }) {
      failures.push(message);
    }
    await sleep(THINKING_MS);
  }
  // Starving a model would also stop the swaps.
  return answersAfterLimit > 1 ? failures : [...failures, `${model.name} was hardly served after the limit.`];
}

async function changePairs(server, models) {
  const { check } = await introduce(server, models, GREETING, TOKENS);
  const result = { lastSwapSeconds: [], swaps: [], failures: [] };
  for (let [change, pair] = [0, []]; change < CHANGES; change++) {
    pair = await nextPair(server, models, pair);
    const changedAt = Date.now();
    const clients = pair.map((model) => keepBusy(server, model, check, changedAt + 1000 * LIMIT_SECONDS));
    result.failures.push(...(await Promise.all(clients)).flat());
    const delays = server.loads().flatMap(({ at }) => (at >= changedAt ? [(at - changedAt) / 1000] : []));
    result.lastSwapSeconds.push(largest(delays));
    result.swaps.push(delays.length);
  }
  return result;
}

export const POOL = {
  id: "pool",
  title: "4 models on 2 CPU-backed nodes",
  models: { shape: "small", count: 4 },
  needsCluster: true,
  figures: [
    { title: "s from a change to its last swap, worst", of: lastSwapOf },
    { title: "swaps after a change, most", of: ({ swaps }) => largest(swaps), format: String },
  ],
  targets: [
    atMost(`no swap later than ${LIMIT_SECONDS} s after a change`, LIMIT_SECONDS, "s", lastSwapOf),
    NONE_FAILED,
  ],
  // A card has one ledger, so it cannot be two nodes.
  run: (contender, models, setup) =>
    using(contender.start(models, { ...setup, hardware: CPU, nodes: 2 }), (server) => changePairs(server, models)),
};
