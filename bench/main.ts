// Berth beside llama-server's router and Ollama. The method is in docs/performance.md.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { formatDuration } from "../src/api/units.ts";
import { findCard } from "../test/support/card.ts";
import {
  debianLlama,
  debianLlamaMissing,
  defaultLlama,
  hasDebianLlama,
  programAtHand,
} from "../test/support/programs.ts";
import { contendersOn } from "./contenders.ts";
import { CPU } from "./cpu.ts";
import { gpuHardware } from "./gpu.ts";
import { modelsFor } from "./model-files.ts";
import { chosenContenders, chosenRows, flags, rounds } from "./options.ts";
import { failureNotes, formatFigure, workloadTables } from "./report.ts";
import { solverTables } from "./solver.ts";
import { tunnelTable } from "./tunnel.ts";
import { WORKLOADS } from "./workloads/all.ts";

/** No turn of a quick run begins after this, so that it ends within ten minutes. */
const QUICK_LIMIT_MS = 8.5 * 60_000;

const isOffline = flags.offline || flags.quick;
const card = flags.cpu ? undefined : await findCard();
const rows = chosenRows(Boolean(card));
const notes = [];

async function chooseLlama() {
  if (flags["llama-cpp"]) return resolve(flags["llama-cpp"]);
  // Debian's is the faster on a CPU, and has no GPU backend.
  if (!card && (isOffline ? hasDebianLlama() : !debianLlamaMissing)) return debianLlama();
  return isOffline ? dirname(programAtHand("llama-server")) : defaultLlama();
}

function note(text) {
  notes.push(text);
  console.error(text);
}

/** An error costs one figure and the exit status, and not the rest of a long run. */
const giveUp = (what) => (error) => {
  note(`${what} was not measured: ${error.message}`);
  process.exitCode = 1;
};

/** Leaves out the contenders or workloads that cannot be had here. */
async function available(candidates, setup) {
  const kept = [];
  for (const candidate of candidates) {
    try {
      await candidate.prepare?.(setup);
      kept.push(candidate);
    } catch ({ message }) {
      note(`${candidate.id} was skipped: ${message}`);
    }
  }
  return kept;
}

function takesPart({ id, isBerth }, { needsCluster, peers }) {
  if (isBerth || needsCluster) return isBerth;
  return flags.contenders !== undefined || (peers?.includes(id) ?? true);
}

function isOutOfTime(what) {
  const isLate = flags.quick && performance.now() > QUICK_LIMIT_MS;
  if (isLate) note(`${what} was skipped: the time of a quick run was up.`);
  return isLate;
}

/** Contenders take turns, in another order each round, so that a slow spell of the machine falls on all of them. */
async function measure(workload, field, setup) {
  const models = await modelsFor(workload.models, setup);
  const floor = workload.hasFloor && (await hardware.floorOf?.(models[0]).catch(giveUp(`${workload.id}'s floor`)));
  const [results, lost] = [new Map(), []];
  for (let round = 0; round < rounds; round++) {
    for (const contender of field.map((_, index) => field[(index + round) % field.length])) {
      const [turn, startedAt] = [`${workload.id}, round ${round + 1}, ${contender.name}`, performance.now()];
      const lose = (error) => void (lost.push([contender.id, error.message]), giveUp(turn)(error));
      const samples = !isOutOfTime(turn) && (await workload.run(contender, models, setup, round).catch(lose));
      if (!samples) continue;
      const earlier = results.get(contender.id);
      const joined = Object.entries(samples).map(([key, list]) => [key, [...(earlier?.[key] ?? []), ...list]]);
      results.set(contender.id, Object.fromEntries(joined));
      const figures = workload.figures.map((figure) => formatFigure(figure, samples)).join(", ");
      const took = formatDuration(performance.now() - startedAt);
      console.error(`${turn}: ${figures}; ${samples.failures.length} failed; took ${took}`);
    }
  }
  for (const [id, message] of lost) results.get(id)?.failures.push(message);
  return { workload, results, floor };
}

async function measureWorkloads(setup) {
  const wanted = rows.flatMap((row) => WORKLOADS.filter(({ id }) => id === row));
  if (wanted.length === 0) return [];
  // Otherwise `berth up` would try to install them.
  if (isOffline) ["etcd", "kube-apiserver", "kubectl"].forEach(programAtHand);
  const contenders = await available(chosenContenders(contendersOn(hardware)), setup);
  const measurements = [];
  for (const workload of await available(wanted, setup)) {
    const field = contenders.filter((each) => takesPart(each, workload));
    if (!isOutOfTime(workload.id)) measurements.push(await measure(workload, field, setup));
  }
  notes.push(...failureNotes(measurements, contenders));
  return workloadTables(measurements, contenders);
}

const llama = await chooseLlama();
const hardware = card ? gpuHardware(card, llama) : CPU;
const dir = mkdtempSync(join(tmpdir(), "berth-bench-"));
process.once("exit", () => rmSync(dir, { recursive: true, force: true }));
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(130));

const tables = await measureWorkloads({ llama, dir, hardware, isOffline, isQuick: flags.quick });
if (rows.includes("tunnel")) {
  if (existsSync(join(llama, "ggml-rpc-server"))) tables.push(await tunnelTable(llama, rounds).catch(giveUp("tunnel")));
  else note("tunnel was skipped: this build has no RPC.");
}
if (rows.includes("solver")) tables.push(solverTables());

const { stderr } = spawnSync(join(llama, "llama-server"), ["--version"], { encoding: "utf8" });
const machine = `${hardware.description}, Node ${process.version}, llama.cpp ${/version: .*/.exec(stderr)?.[0]}`;
const blocks = [[machine], ...tables, notes.map((text) => `- ${text}`)].filter((lines) => lines?.length > 0);
console.log(`\n${blocks.map((lines) => lines.join("\n")).join("\n\n")}`);
