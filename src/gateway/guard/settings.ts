// What is wrong with a paste's settings, whatever its model.
import { formatList } from "../../api/units.ts";
import type { Witness } from "./evidence.ts";
import { error, warning, type Finding } from "./finding.ts";
import { elementBytes, type Invocation } from "./paste/invocation.ts";

const LOAD_FLAGS = ["--mlock", "--mmap", "--no-mmap", "--direct-io", "-dio", "--load-mode", "-lm"];

/** What the engine would refuse before it read any file. */
export const rejectedFlags = (invocation: Invocation, witness: Witness): Finding[] => [
  ...unknownFlags(invocation, witness),
  ...joinedValues(invocation),
];

function joinedValues({ joined }: Invocation): Finding[] {
  if (joined.length === 0) return [];
  const cause = `llama.cpp refuses a value that is joined to its flag by =, as for ${formatList(joined)}.`;
  return [error("joined_value", cause, { flags: joined.length }, "Put a space in place of each =.")];
}

/** Only llama-server's flags are known, and a container brings a build of its own. */
function unknownFlags({ program, container, names }: Invocation, { node, examination }: Witness): Finding[] {
  const { flags } = examination;
  const rejected = [...new Set(names)].filter((name) => !flags.includes(name));
  if (program !== "server" || container || rejected.length === 0 || !flags.includes("--model")) return [];
  const spelling = flags.includes("--load-mode") ? "--load-mode none or mmap+mlock" : "--no-mmap or --mlock";
  const advice = rejected.some((name) => LOAD_FLAGS.includes(name)) ? ` This build takes ${spelling}.` : "";
  return [
    warning(
      "unknown_flag",
      `The llama-server of ${node.name} (${node.engine?.version ?? "unknown"}) has no ${formatList(rejected)}, and would refuse to start.`,
      { flags: rejected.length },
      `Remove or respell what it lacks, unless the command is for another build.${advice}`,
    ),
  ];
}

export function cacheFindings(invocation: Invocation, context: number | undefined): Finding[] {
  const { slots, isKvUnified, valueType, flashAttention } = invocation;
  const findings = [];
  if (context && slots > 1 && !isKvUnified) {
    const perRequest = Math.floor(context / slots);
    const cause = `--parallel ${slots} divides the context of ${context} tokens, so a request gets about ${perRequest}.`;
    findings.push(warning("context_divided", cause, { context, slots, perRequest }, "Add --kv-unified."));
  }
  const valueBytes = elementBytes(valueType);
  if (flashAttention === false && valueBytes < elementBytes("f16")) {
    const cause = `A ${valueType} value cache needs flash attention, which is off, so the model will not load.`;
    findings.push(error("needs_flash_attention", cause, { valueBytes }, "Turn flash attention on."));
  }
  return findings;
}

const KEYWORDS = { context: ["--ctx-size ", "n_ctx="], gpuLayers: ["--n-gpu-layers ", "n_gpu_layers="] } as const;

/** A setting as the paste's own language writes it. */
export const spell = ({ program }: Invocation, setting: keyof typeof KEYWORDS, value: number): string =>
  KEYWORDS[setting][program === "python" ? 1 : 0] + String(value);
