import { spotOf, type Memory } from "../../api/model-placement.ts";
import { formatBytes, formatList, MiB } from "../../api/units.ts";
import type { Arranged } from "../../planner/charges.ts";
import { explainMisfit } from "../../planner/misfit.ts";
import { bestHome, misfitOf, questOf, sizeHome, witnessOf, type Evidence } from "./evidence.ts";
import { error, warning, type Finding, type Verdict } from "./finding.ts";
import { layOut, longestContext, mostLayers, type Layout, type Settled, type Trial } from "./layout.ts";
import type { Invocation } from "./paste/invocation.ts";
import { overflows, poolOf, poolsOf, shortBytes, type Pool } from "./pools.ts";
import { cacheFindings, rejectedFlags, spell } from "./settings.ts";

export interface Headroom extends Verdict {
  fits: boolean | null;
  contextLength: number | null;
  /** Of one home. */
  memory: Memory | null;
  pools: Pool[];
}

const UNSIZED = { fits: null, contextLength: null, memory: null, pools: [], findings: [], notes: [] };

export function auditHeadroom(evidence: Evidence): Headroom {
  const audit = evidence.invocation ? auditPaste(evidence, evidence.invocation) : auditPlacement(evidence);
  const blind = audit.pools.filter(({ outsideBytes }) => outsideBytes === null).map(spotOf);
  const notes = [
    blind.length > 0 && `What other programs hold of ${formatList(blind)} cannot be measured, and is not counted.`,
    audit.memory?.uncertain && "The architecture is unfamiliar, so the KV cache may be smaller than estimated.",
  ];
  return { ...audit, notes: [...audit.notes, ...notes.filter((note) => typeof note === "string")] };
}

const describe = ({ home }: Arranged): string => formatList(home.shards.map(spotOf));

function auditPlacement(evidence: Evidence): Headroom {
  const quest = questOf(evidence);
  const contextOn = (node: string): number | null => quest.sizingOn(node)?.context ?? null;
  const present = evidence.homes.flatMap((home) => sizeHome(quest, home) ?? []);
  const homes = evidence.homes.length > 0 ? present : [bestHome(quest) ?? []].flat();
  const silent = evidence.homes.flatMap(({ shards }) => shards).filter(({ node }) => !witnessOf(evidence, node));
  const undetermined = [
    ...evidence.unsized,
    ...(silent.length > 0 ? [`Its shards on ${formatList(silent.map(spotOf))} could not be examined.`] : []),
  ];
  const [first] = homes;
  if (!first) {
    const misfit = evidence.homes.length > 0 ? undefined : explainMisfit(quest);
    if (!misfit) return { ...UNSIZED, undetermined };
    const contextLength = quest.nodes.map(({ name }) => contextOn(name)).find(Boolean) ?? null;
    return { ...UNSIZED, fits: false, contextLength, memory: misfit.memory, findings: misfitOf(misfit), undetermined };
  }

  const pools = homes.map(({ home }) => poolsOf(evidence, home));
  const isShort = shortBytes(pools.flat()) > 0;
  const elsewhere = isShort && bestHome(quest);
  const fixes = elsewhere ? [`move it to ${describe(elsewhere)} with devices`] : isShort && explainMisfit(quest)?.fixes;
  const isPartial = silent.length > 0 || present.length < evidence.homes.length;
  return {
    fits: isShort ? false : isPartial ? null : true,
    contextLength: contextOn(first.home.head),
    memory: first.memory,
    pools: pools.flat(),
    findings: pools.flatMap((own) => overflows(own, fixes || [])),
    undetermined,
    notes: evidence.homes.length > 0 ? [] : [`It has no home there yet, and would get ${describe(first)}.`],
  };
}

function auditPaste(evidence: Evidence, invocation: Invocation): Headroom {
  const layout = layOut(evidence, invocation);
  const { sized } = layout ?? {};
  const findings = [
    ...(layout ? [...layout.findings, ...rejectedFlags(invocation, layout.witness)] : []),
    ...cacheFindings(invocation, sized?.trial.context ?? invocation.context),
  ];
  if (!layout || !sized) {
    const undetermined = [...evidence.unsized, ...(layout?.doubts ?? invocation.doubts)];
    const pools = layout?.gpus.map((id) => poolOf(evidence, layout.witness, id)) ?? [];
    const notes = pools.map((pool) => `${spotOf(pool)} has room for ${formatBytes(pool.roomBytes)}.`);
    return { ...UNSIZED, findings, undetermined, notes };
  }

  const { asked, trial } = sized;
  const errors = [...overflowsOf(evidence, invocation, layout), ...containerLimit(invocation, trial)];
  const idle = trial.gpuLayers === 0 && invocation.gpuLayers === 0 && layout.gpus.length > 0;
  const { length: gpus } = layout.gpus;
  const fix = `Set ${invocation.program === "python" ? "n_gpu_layers=-1" : "--n-gpu-layers all"}, if it fits.`;
  return {
    fits: errors.length === 0,
    contextLength: trial.context,
    memory: trial.memory,
    pools: trial.pools,
    findings: [
      ...errors,
      ...findings,
      ...fitting(invocation, asked, trial),
      ...(errors.length > 0 ? [] : trial.pools.flatMap((pool) => crowding(invocation, pool))),
      ...(idle ? [warning("gpu_unused", "No layer goes to a GPU, so it all runs on the CPU.", { gpus }, fix)] : []),
    ],
    undetermined: [],
    notes: [
      ...(invocation.context ? [] : [`No context is set, so it asks for the trained ${asked.context} tokens.`]),
      ...(invocation.flashAttention === false
        ? ["Without flash attention, working memory is above the estimate."]
        : []),
    ],
  };
}

/** Each fix has been tried, and fits. */
function overflowsOf(evidence: Evidence, invocation: Invocation, { sized }: Layout): Finding[] {
  if (!sized || shortBytes(sized.trial.pools) === 0) return [];
  const { trial } = sized;
  const fitsWith = (change: Partial<Settled>): boolean => shortBytes(sized.tryWith(change).pools) === 0;
  const layers = mostLayers(trial.gpuLayers, (gpuLayers) => fitsWith({ gpuLayers }));
  const context = longestContext(1, trial.context, (length) => fitsWith({ context: length }));
  const cache = (["q8_0", "q4_0"] as const).find((type) => fitsWith({ keyType: type, valueType: type }));
  const best = bestHome(questOf(evidence, { contextLength: trial.context, cpuOffload: "Never", mlock: false }));
  return overflows(trial.pools, [
    best && `put it on ${describe(best)}, as plan_tensor_split shows`,
    context !== undefined && `set ${spell(invocation, "context", context)}`,
    cache && `set both cache types to ${cache}${invocation.flashAttention === false ? " with flash attention" : ""}`,
    layers !== undefined && `set ${spell(invocation, "gpuLayers", layers)}`,
  ]);
}

function containerLimit({ memoryLimitBytes: limitBytes = Infinity }: Invocation, { pools }: Trial): Finding[] {
  const neededBytes = pools.find(({ memory }) => memory === "ram" || memory === "unified")?.neededBytes ?? 0;
  if (neededBytes <= limitBytes) return [];
  const cause = `It needs an estimated ${formatBytes(neededBytes)} of RAM, and its container may have ${formatBytes(limitBytes)}.`;
  return [error("container_too_small", cause, { neededBytes, limitBytes }, "Raise the container's --memory.")];
}

function fitting(invocation: Invocation, asked: Trial, { context, gpuLayers }: Trial): Finding[] {
  const changes = [
    context < asked.context && `cut the context from ${asked.context} to about ${context} tokens`,
    gpuLayers < asked.gpuLayers && `keep about ${asked.gpuLayers - gpuLayers} of ${asked.gpuLayers} layers on the CPU`,
  ].filter(Boolean);
  if (changes.length === 0) return [];
  return [
    warning(
      "shrunk_to_fit",
      `As asked it would not leave the margin that --fit keeps, so the engine will ${changes.join(", and ")}.`,
      { askedContext: asked.context, context, askedGpuLayers: asked.gpuLayers, gpuLayers },
      `Choose for yourself, starting from ${spell(invocation, "context", context)} ${spell(invocation, "gpuLayers", gpuLayers)}.`,
    ),
  ];
}

/** What threatens a command that fits. Berth does not know of it, and so will not make way. */
function crowding({ promptCacheBytes }: Invocation, pool: Pool): Finding[] {
  const { memory, headroomBytes, swappableBytes } = pool;
  const findings = [];
  if (swappableBytes > headroomBytes) {
    const cause = `It fits on ${spotOf(pool)} only without the ${formatBytes(swappableBytes)} that Berth's models hold there now.`;
    findings.push(warning("in_use_now", cause, { headroomBytes, swappableBytes }, "Call unload_model first."));
  }
  if ((memory === "ram" || memory === "unified") && promptCacheBytes > headroomBytes) {
    const cacheBytes = Number.isFinite(promptCacheBytes) ? promptCacheBytes : null;
    const most = cacheBytes === null ? "without limit" : `to ${formatBytes(cacheBytes)}`;
    const cause = `Its prompt cache may grow ${most}, and ${spotOf(pool)} has ${formatBytes(headroomBytes)} to spare.`;
    const fix = `Set --cache-ram to at most ${Math.floor(headroomBytes / MiB)}, or to 0.`;
    findings.push(warning("prompt_cache", cause, { cacheBytes, headroomBytes }, fix));
  }
  return findings;
}
