// A split through Berth's tunnel beside the same split wired by hand. The method is in docs/performance.md.
import { join } from "node:path";
import { Berth } from "../test/support/berth.ts";
import { startSplit } from "../test/support/by-hand.ts";
import { writeModel } from "../test/support/models.ts";
import { putBehindRelay, startRelay } from "../test/support/relay.ts";
import { median } from "./figures.ts";

const [CONTEXT, TARGET] = [1024, 0.9];
const WORKERS = ["node-2", "node-3"];
/** The layers of each of three nodes, and the tokens of one answer. */
const MODELS = [
  { shape: "small", title: "276 MB", counts: [10, 10, 11], tokens: 64 },
  { shape: "1b", title: "1.6 GB", counts: [6, 5, 6], tokens: 24 },
];

async function tokensPerSecond({ url, token }, tokens) {
  const body = JSON.stringify({ model: "split", prompt: "Hello", max_tokens: tokens, temperature: 0 });
  const response = await fetch(`${url}/v1/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${token}` },
    body,
  });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()).timings.predicted_per_second;
}

async function measure(llama, { shape, counts, tokens }, delayMs, rounds) {
  const berth = new Berth();
  const relays = [];
  let byHand;
  try {
    await berth.start(["--nodes", "3", "--device-memory", "2Gi", "--llama-cpp", llama]);
    const path = writeModel(join(berth.modelsDir, ".own/split.gguf"), shape, 1, { largeVocabulary: true });
    const tunnels = delayMs > 0 ? await Promise.all(WORKERS.map((node) => putBehindRelay(berth, node))) : [];
    const devices = ["node-1", ...WORKERS].map((node) => `${node}/cpu`);
    const { status } = await berth.place("split", {
      source: `file://${path}`,
      contextLength: CONTEXT,
      devices,
      tensorSplit: counts,
    });
    const via = async (worker) => (delayMs > 0 ? relays[relays.push(await startRelay(worker.port)) - 1] : worker);
    byHand = await startSplit(llama, path, status.homes[0], CONTEXT, via);

    const samples = new Map([berth, byHand].map((server) => [server, []]));
    for (const server of samples.keys()) await tokensPerSecond(server, tokens);
    for (const relay of [...tunnels, ...relays]) relay.delayMs = delayMs;
    for (let turn = 0; turn < 3 * rounds; turn++) {
      for (const server of turn % 2 ? [berth, byHand] : [byHand, berth])
        samples.get(server).push(await tokensPerSecond(server, tokens));
    }
    return [...samples.values()].map(median);
  } finally {
    await byHand?.stop();
    for (const relay of relays) relay.close();
    await berth.dispose();
  }
}

export async function tunnelTable(llama, rounds) {
  const lines = [
    "| tokens/s over three nodes, median | Berth | by hand | Berth ÷ by hand |",
    "| --- | --- | --- | --- |",
  ];
  for (const model of MODELS) {
    for (const delayMs of [0, 1]) {
      const [ours, theirs] = await measure(llama, model, delayMs, rounds);
      const verdict = `${((100 * ours) / theirs).toFixed(0)}% (target ${100 * TARGET}%: ${ours >= TARGET * theirs ? "met" : "MISSED"})`;
      const title = `${model.title}, ${delayMs > 0 ? `${delayMs} ms of added delay` : "loopback"}`;
      lines.push(`| ${title} | ${ours.toFixed(1)} | ${theirs.toFixed(1)} | ${verdict} |`);
      console.error(lines.at(-1));
    }
  }
  return lines;
}
