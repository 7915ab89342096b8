// Berth beside llama-server's router and Ollama. The method is in docs/performance.md.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { cpus, tmpdir, totalmem } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { formatBytes } from "../src/api/units.ts";
import { writeModel } from "../test/support/models.ts";
import { debianLlama, debianLlamaMissing, defaultLlama } from "../test/support/programs.ts";
import { median } from "./client.ts";
import { BERTH, CONTENDERS, ROUTER } from "./contenders.ts";
import { solverTables } from "./solver.ts";
import { tunnelTable } from "./tunnel.ts";
import { WORKLOADS } from "./workloads.ts";

/** Half as much again as Berth's estimate for each shape, so that two never fit. */
const ROOM_FOR_ONE = { tiny: "180Mi", small: "850Mi", "1b": "2900Mi" };

const { values: options } = parseArgs({
  options: { rounds: { type: "string", default: "3" }, only: { type: "string" }, "llama-cpp": { type: "string" } },
});
const IDS = [...WORKLOADS.map(({ id }) => id), "tunnel", "solver"];
const chosen = options.only?.split(",") ?? IDS;
if (!chosen.every((id) => IDS.includes(id))) throw new Error(`--only takes some of ${IDS}.`);
const workloads = WORKLOADS.filter(({ id }) => chosen.includes(id));
const llama = options["llama-cpp"] ?? (debianLlamaMissing ? await defaultLlama() : debianLlama());
const setup = { llama, dir: mkdtempSync(join(tmpdir(), "berth-bench-")) };
process.once("exit", () => rmSync(setup.dir, { recursive: true, force: true }));
process.once("SIGINT", () => process.exit(130));

function modelsFor({ shape, count }) {
  return Array.from({ length: count }, (_, index) => {
    const name = `${shape}-${index + 1}`;
    const path = join(setup.dir, `${name}.gguf`);
    if (!existsSync(path)) writeModel(path, shape, index + 1, { largeVocabulary: shape !== "tiny" });
    return { name, path, roomForOne: ROOM_FOR_ONE[shape] };
  });
}

const show = (milliseconds) => milliseconds.toFixed(milliseconds < 20 ? 1 : 0);

/** Contenders take turns, in another order each round, so that a slow spell of the machine falls on all of them. */
async function measure(workload) {
  const models = modelsFor(workload.models);
  const field = [...CONTENDERS, ...(workload.floor ? [workload.floor] : [])];
  const results = new Map(field.map((contender) => [contender, { samples: [], discarded: 0 }]));
  for (let round = 0; round < Number(options.rounds); round++) {
    for (const contender of field.map((_, index) => field[(index + round) % field.length])) {
      const server = await contender.start(models, setup);
      const { samples, discarded } = await workload.run(server, models).finally(server.stop);
      results.get(contender).samples.push(...samples);
      results.get(contender).discarded += discarded;
      console.error(
        `${workload.id}, round ${round + 1}, ${contender.name}: ${samples.slice(0, 8).map(show).join(" ")}`,
      );
    }
  }
  return results;
}

function row(workload, results) {
  const cell = (contender) => {
    const { samples, discarded } = results.get(contender);
    return `${show(median(samples))}${discarded > 0 ? ` (${discarded} failed)` : ""}`;
  };
  const speedUp = median(results.get(ROUTER).samples) / median(results.get(BERTH).samples);
  const isMet = speedUp >= workload.target && results.get(BERTH).discarded === 0;
  const verdict = workload.target ? ` (target ${workload.target}×: ${isMet ? "met" : "MISSED"})` : "";
  const title = workload.floor ? `${workload.title} (${workload.floor.name}: ${cell(workload.floor)})` : workload.title;
  return [title, ...CONTENDERS.map(cell), `${speedUp.toFixed(2)}×${verdict}`];
}

const table = [["ms to the first token, median", ...CONTENDERS.map(({ name }) => name), "router ÷ Berth"]];
table.push(table[0].map(() => "---"));
for (const workload of workloads) table.push(row(workload, await measure(workload)));
const tables = workloads.length > 0 ? [table.map((cells) => `| ${cells.join(" | ")} |`)] : [];
if (chosen.includes("tunnel")) {
  const hasRpc = existsSync(join(llama, "ggml-rpc-server"));
  tables.push(
    hasRpc ? await tunnelTable(llama, Number(options.rounds)) : ["The tunnel was not measured: this build has no RPC."],
  );
}
if (chosen.includes("solver")) tables.push(solverTables());

const version = /version: .*/.exec(
  spawnSync(join(llama, "llama-server"), ["--version"], { encoding: "utf8" }).stderr,
)?.[0];
console.log(
  `\n${cpus().length} × ${cpus()[0].model}, ${formatBytes(totalmem())}, Node ${process.version}, llama.cpp ${version}\n`,
);
console.log(tables.map((lines) => lines.join("\n")).join("\n\n"));
