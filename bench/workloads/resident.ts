// A contender and the bare engine are up together with the same model, and take turns, so that drift falls on both.
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "undici";
import { chat, GREETING } from "../client.ts";
import { startBareEngine, startPlainHop, using } from "../contenders.ts";
import { median, show } from "../figures.ts";
import { atMost } from "../targets.ts";

const [MOST_ADDED_MS, LEAST_SPEED_PERCENT] = [1.5, 97];
const [ANSWERS, ANSWER_TOKENS] = [9, 48];
/** An engine's threads spin for a moment after an answer, on the cores that the other engine needs next. */
const SPIN_MS = 10;

const CONNECTIONS = [
  { key: "onNew", title: "a new connection", open: () => undefined },
  { key: "onKept", title: "a kept connection", open: ({ url }) => new Client(url) },
];

/** Gives `{ through, alone }` for each turn after the untimed ones. */
async function takeTurns(servers, { untimed, timed }, measure) {
  const turns = [];
  for (let turn = 0; turn < untimed + timed; turn++) {
    const figures = {};
    const sides = Object.entries(servers);
    for (const [side, server] of turn % 2 === 0 ? sides : sides.reverse()) {
      await sleep(SPIN_MS);
      figures[side] = await measure(server);
    }
    turns.push(figures);
  }
  return turns.slice(untimed);
}

async function compare(servers, { name }, { requests, timesAnswers }) {
  const result = { failures: [] };
  for (const { key, open } of CONNECTIONS) {
    const connections = new Map(Object.values(servers).map((server) => [server, open(server)]));
    const firstToken = async (server) =>
      (await chat(server, name, GREETING, 1, { connection: connections.get(server) })).firstTokenMs;
    result[key] = await takeTurns(servers, requests, firstToken);
    for (const connection of connections.values()) await connection?.close();
  }
  const speed = async (server) => (await chat(server, name, GREETING, ANSWER_TOKENS)).tokensPerSecond;
  if (timesAnswers) result.speeds = await takeTurns(servers, { untimed: 0, timed: ANSWERS }, speed);
  return result;
}

/** The floor for a gateway and an agent in Node.js, on new connections. */
const timePlainHops = (alone, { name }, requests) =>
  using(startPlainHop(alone), (inner) =>
    using(startPlainHop(inner), (through) =>
      takeTurns({ through, alone }, requests, async (server) => (await chat(server, name, GREETING, 1)).firstTokenMs),
    ),
  );

const addedMs = (turns) => median(turns.map(({ through, alone }) => through - alone));
const aloneOf = (turns) => median(turns.map(({ alone }) => alone));
const speedPercentOf = ({ speeds }) => median(speeds.map(({ through, alone }) => (100 * through) / alone));

const SPEED_FIGURES = [
  { title: "tokens/s of the engine alone", of: ({ speeds }) => aloneOf(speeds) },
  { title: "% of that", of: speedPercentOf },
];
const SPEED_TARGET = {
  title: `${LEAST_SPEED_PERCENT}% of the engine's tokens/s`,
  judge: (ours) => ({ text: `${show(speedPercentOf(ours))}%`, isMet: speedPercentOf(ours) >= LEAST_SPEED_PERCENT }),
};

const resident = ({ shape, requests, timesAnswers, ...workload }) => ({
  ...workload,
  models: { shape, count: 1 },
  figures: [
    { title: "ms to the first token of the engine alone", of: ({ onNew }) => aloneOf(onNew) },
    ...CONNECTIONS.map(({ key, title }) => ({ title: `ms added on ${title}`, of: (result) => addedMs(result[key]) })),
    { title: "ms that two plain Node.js proxies add", of: ({ onPlainHops }) => addedMs(onPlainHops) },
    ...(timesAnswers ? SPEED_FIGURES : []),
  ],
  targets: [
    // The bare engine keeps no connection after a stream, so only new ones compare like with like.
    atMost(`at most ${MOST_ADDED_MS} ms added`, MOST_ADDED_MS, "ms", ({ onNew }) => addedMs(onNew)),
    ...(timesAnswers ? [SPEED_TARGET] : []),
  ],
  run: (contender, [model], setup) =>
    using(startBareEngine(model, setup), (alone) =>
      using(contender.start([model], setup), async (through) => ({
        ...(await compare({ through, alone }, model, { requests, timesAnswers })),
        onPlainHops: await timePlainHops(alone, model, requests),
      })),
    ),
});

export const RESIDENT = [
  {
    id: "resident",
    title: "a loaded model, 7 MB",
    peers: ["router"],
    shape: "tiny",
    requests: { untimed: 50, timed: 150 },
  },
  {
    id: "resident-small",
    title: "a loaded model, 276 MB",
    peers: [],
    shape: "small",
    requests: { untimed: 30, timed: 70 },
    timesAnswers: true,
  },
].map(resident);
