import { formatBytes } from "../../api/units.ts";
import { layerRanges } from "../../planner/charges.ts";
import type { Fit, Plan } from "./plan.ts";
import { formatTable } from "../table.ts";

const quoted = (word: string): string => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

const commandOn = (node: string, program: string, args: readonly string[]): string =>
  `On ${node}:\n  ${[program, ...args].map(quoted).join(" ")}`;

/** The planner speaks of a spec's fields, which here are flags. */
const withFlags = (message: string): string =>
  message
    .replace("lower contextLength", "lower --context")
    .replace("set kvCache", "set --kv-cache")
    .replace("set cpuOffload", "set --cpu-offload")
    .replace("set split", "set --split");

function describeFit(fit: Fit): string[] {
  const { weightsBytes, kvBytes, computeBytes, totalBytes } = fit.memory;
  const parts = `${formatBytes(weightsBytes)} weights, ${formatBytes(kvBytes)} KV cache, ${formatBytes(computeBytes)} compute`;
  const rows = layerRanges(fit).map(({ node, device, layers, firstLayer, lastLayer, bytes, hostBytes }) => [
    node,
    device,
    `${layers} (${firstLayer}-${lastLayer})`,
    formatBytes(bytes),
    hostBytes ? formatBytes(hostBytes) : "-",
  ]);
  return [
    `It fits with a context of ${fit.contextLength}, in an estimated ${formatBytes(totalBytes)} (${parts}).`,
    formatTable([["NODE", "DEVICE", "LAYERS", "MEMORY", "RAM BESIDES"], ...rows]),
    ...(fit.cpuExperts ? [`The experts of the first ${fit.cpuExperts} layers stay in the RAM of ${fit.head}.`] : []),
    ...fit.workers.map(({ node, args }) => commandOn(node, "ggml-rpc-server", args)),
    commandOn(fit.head, "llama-server", fit.args),
  ];
}

export const formatPlan = (plan: Plan): string =>
  [
    ...(plan.fits
      ? describeFit(plan)
      : [`It does not fit with a context of ${plan.contextLength}.`, withFlags(plan.message)]),
    ...plan.notes,
  ].join("\n\n");
