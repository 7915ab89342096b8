import { parseArgs } from "node:util";
import { WORKLOADS } from "./workloads/all.ts";

/** Most telling first, since the last may not be reached. */
const QUICK_ROWS = ["swap-8b", "swap-small", "conversation", "resident-small", "crowd", "swap-1b"];

export const { values: flags } = parseArgs({
  options: {
    rounds: { type: "string" },
    only: { type: "string" },
    contenders: { type: "string" },
    "llama-cpp": { type: "string", default: process.env.BERTH_LLAMA_CPP },
    cpu: { type: "boolean", default: false },
    offline: { type: "boolean", default: false },
    quick: { type: "boolean", default: false },
  },
});

function choose(flag, known, standard) {
  const chosen = flags[flag]?.split(",") ?? standard;
  if (!chosen.every((id) => known.includes(id))) throw new Error(`--${flag} takes some of ${known.join()}.`);
  return chosen;
}

export const rounds = Number(flags.rounds ?? (flags.quick ? 1 : 3));
if (!(Number.isInteger(rounds) && rounds > 0)) throw new Error("--rounds takes a whole number above 0.");

export function chosenRows(hasGpu) {
  const known = [...WORKLOADS.map(({ id }) => id), "tunnel", "solver"];
  const suits = (id) => hasGpu || !WORKLOADS.find((workload) => workload.id === id)?.needsGpu;
  return choose("only", known, (flags.quick ? QUICK_ROWS : known).filter(suits));
}

export function chosenContenders(contenders) {
  const known = contenders.map(({ id }) => id);
  // Ollama would first copy and hash every file.
  const chosen = choose("contenders", known, flags.quick ? known.filter((id) => id !== "ollama") : known);
  return contenders.filter(({ id }) => chosen.includes(id));
}
