import { setTimeout as sleep } from "node:timers/promises";
import { chat, GREETING, introduce } from "../client.ts";
import { using } from "../contenders.ts";
import { largest, median, show } from "../figures.ts";
import { fasterThan, NONE_FAILED, ROUTER } from "../targets.ts";
import { PAUSE_MS } from "./swaps.ts";

const [CLIENTS, REQUESTS, TOKENS] = [12, 5, 8];

const totalMsOf = ({ totalMs }) => median(totalMs);
const longestWaitOf = ({ waitMs }) => largest(waitMs);

async function sendCrowd(server, models, assertHoldsOnly) {
  const { check } = await introduce(server, models, GREETING, TOKENS);
  await sleep(PAUSE_MS);
  const [waitMs, failures] = [[], []];
  const fail = ({ message }) => failures.push(message);
  let answeredLast;
  const ask = async (model) => {
    const { firstTokenMs, text } = await chat(server, model.name, GREETING, TOKENS);
    check(model, text);
    waitMs.push(firstTokenMs);
    answeredLast = model;
  };
  const client = async (_, index) => {
    for (let turn = 0; turn < REQUESTS; turn++) await ask(models[(index + turn) % models.length]).catch(fail);
  };
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: CLIENTS }, client));
  const totalMs = [performance.now() - startedAt];
  await assertHoldsOnly(server, answeredLast).catch(fail);
  return { totalMs, waitMs, failures };
}

export const CROWD = {
  id: "crowd",
  title: `${CLIENTS} clients over 3 models`,
  models: { shape: "small", count: 3 },
  figures: [
    { title: `ms for all ${CLIENTS * REQUESTS} requests`, of: totalMsOf },
    { title: "the longest wait, ms", of: longestWaitOf },
  ],
  targets: [
    fasterThan(ROUTER, 1.5, totalMsOf),
    NONE_FAILED,
    {
      title: "the longest wait no worse than the router's",
      judge(ours, all) {
        if (!all.has(ROUTER.id)) return undefined;
        const [own, theirs] = [ours, all.get(ROUTER.id)].map(longestWaitOf);
        return { text: `${show(own)} to ${show(theirs)} ms`, isMet: own <= theirs };
      },
    },
  ],
  async run(contender, models, setup) {
    const assertHoldsOnly = await setup.hardware.watch(models[0], setup);
    return using(contender.start(models, setup), (server) => sendCrowd(server, models, assertHoldsOnly));
  },
};
