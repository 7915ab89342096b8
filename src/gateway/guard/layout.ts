// Where llama.cpp would put a model, if it were started as pasted.
import { firstTrue, orderBy } from "../../api/collections.ts";
import { CPU } from "../../api/gpu-node.ts";
import type { Anatomy } from "../../gguf/extras.ts";
import { footprintOf } from "../../gguf/sizing.ts";
import { sum } from "../../api/units.ts";
import { arrange, type Arranged } from "../../planner/charges.ts";
import type { Footprint } from "../../planner/footprint.ts";
import { countsFor } from "../../planner/solver/overrides.ts";
import { anatomyOf, type Evidence, type Witness } from "./evidence.ts";
import { hasError } from "./finding.ts";
import { chooseGpus, type GpuChoice } from "./gpus.ts";
import { elementBytes, type Invocation } from "./paste/invocation.ts";
import { poolOf, poolsOf, shortBytes, type Pool } from "./pools.ts";

export interface Trial extends Arranged {
  context: number;
  gpuLayers: number;
  pools: Pool[];
}

/** The paste with nothing left open. */
export type Settled = Invocation & Pick<Trial, "context" | "gpuLayers">;

export interface Layout extends GpuChoice {
  witness: Witness;
  /** Absent if the model could not be sized there, or there are doubts. */
  sized?: {
    /** Before and after the engine's own fitting. */
    asked: Trial;
    trial: Trial;
    tryWith(change: Partial<Settled>): Trial;
  };
}

const CONTEXT_STEP = 256;

/** The layout on the node that suits the paste best. */
export function layOut(evidence: Evidence, invocation: Invocation): Layout | undefined {
  const layouts = evidence.witnesses.map((witness) => layOutOn(evidence, invocation, witness));
  return layouts.sort(
    orderBy(
      ({ witness }) => !witness.sizing,
      ({ findings }) => hasError(findings),
      ({ gpus }) => gpus.length === 0 && invocation.gpuLayers !== 0,
      ({ sized }) => shortBytes(sized?.asked.pools ?? []),
      ({ findings }) => findings.length,
    ),
  )[0];
}

function layOutOn(evidence: Evidence, invocation: Invocation, witness: Witness): Layout {
  const choice = chooseGpus(invocation, witness, evidence.device);
  const wontStart = hasError(choice.findings) ? ["It cannot be sized on devices that do not exist."] : [];
  const layout = { ...choice, witness, doubts: [...invocation.doubts, ...choice.doubts, ...wontStart] };
  const anatomy = anatomyOf(witness);
  if (!anatomy || layout.doubts.length > 0) return layout;

  const { gpus } = choice;
  const { name } = witness.node;
  const units = anatomy.model.layers.length + 1;
  const attempt = (settled: Settled): Trial => {
    const gpuLayers = gpus.length > 0 ? Math.min(settled.gpuLayers, units) : 0;
    const given = gpus.map((_, index) => settled.tensorSplit?.[index] ?? 0);
    const shares = given.some(Boolean) ? given : gpus.map((id) => freeBytes(poolOf(evidence, witness, id)));
    const counts = countsFor(shares, gpuLayers);
    const shards = [
      { node: name, device: CPU, layers: units - gpuLayers },
      ...gpus.map((device, index) => ({ node: name, device, layers: counts[index] ?? 0 })),
    ].filter(({ layers }) => layers > 0);
    const cpuExperts = gpuLayers > 0 ? Math.min(settled.cpuExperts, units - 1) : 0;
    const footprint = footprintFor(anatomy, settled, units - gpuLayers);
    const arranged = arrange(footprint, { head: name, shards, cpuExperts });
    return { ...arranged, context: settled.context, gpuLayers, pools: poolsOf(evidence, arranged.home) };
  };
  const context = invocation.context || anatomy.model.trainedContext;
  const open: Settled = { ...invocation, context, gpuLayers: Math.min(invocation.gpuLayers ?? units, units) };
  const settled = gpus.length > 0 ? fit(invocation, open, gpus, attempt) : open;
  const tryWith = (change: Partial<Settled>): Trial => attempt({ ...settled, ...change });
  return { ...layout, sized: { asked: attempt(open), trial: attempt(settled), tryWith } };
}

/** What the engine would find free. It knows nothing of Berth's reserve. */
const freeBytes = ({ totalBytes, outsideBytes, pinnedBytes }: Pool): number =>
  Math.max(1, totalBytes - (outsideBytes ?? 0) - pinnedBytes);

/** The longest context, in the engine's steps, that is below `most` and passes. */
export function longestContext(least: number, most: number, passes: (context: number) => boolean): number | undefined {
  const steps = Math.ceil(most / CONTEXT_STEP);
  const cut = firstTrue(1, steps - Math.ceil(least / CONTEXT_STEP), (count) => passes((steps - count) * CONTEXT_STEP));
  return cut && (steps - cut) * CONTEXT_STEP;
}

/** The most layers, below `most`, that pass. */
export function mostLayers(most: number, passes: (layers: number) => boolean): number | undefined {
  // Not by halving: fewer layers on a GPU are more in RAM, so both ends may fail.
  for (let layers = most - 1; layers >= 0; layers--) if (passes(layers)) return layers;
  return undefined;
}

/** `--fit` shrinks a context that is not set, and then takes layers off the GPUs if their number is not set. */
function fit(invocation: Invocation, open: Settled, gpus: string[], attempt: (settled: Settled) => Trial): Settled {
  if (!invocation.fit) return open;
  const { leastContext, marginBytes } = invocation.fit;
  const leavesMargin = (settled: Settled): boolean =>
    attempt(settled).pools.every((pool) => {
      const index = gpus.indexOf(pool.device);
      const margin = marginBytes[index] ?? marginBytes[0] ?? 0;
      return index < 0 || pool.neededBytes === 0 || pool.neededBytes + margin <= freeBytes(pool);
    });
  if (leavesMargin(open)) return open;
  const least = invocation.context === undefined ? Math.min(Math.max(1, leastContext), open.context) : open.context;
  const context = longestContext(least, open.context, (length) => leavesMargin({ ...open, context: length }));
  const shrunk = { ...open, context: context ?? least };
  const mayMove = invocation.gpuLayers === undefined && !invocation.tensorSplit && invocation.cpuExperts === 0;
  if (context !== undefined || !mayMove) return shrunk;
  return {
    ...shrunk,
    gpuLayers: mostLayers(open.gpuLayers + 1, (gpuLayers) => leavesMargin({ ...shrunk, gpuLayers })) ?? 0,
  };
}

/** The footprint under settings that no placement has. */
function footprintFor(anatomy: Anatomy, settled: Settled, cpuLayers: number): Footprint {
  const { context, slots, keyType, valueType, fullWindows, kvOffload, projectorOffload } = settled;
  const scale = (elementBytes(keyType) + elementBytes(valueType)) / (2 * elementBytes("f16"));
  const layers = anatomy.model.layers.map((layer) => ({
    ...layer,
    kvElements: layer.kvElements * scale,
    window: fullWindows ? undefined : layer.window,
  }));
  const settings = { context, slots, kvCache: "f16" as const, microBatch: Math.min(settled.microBatch, context) };
  const footprint = footprintOf({ ...anatomy, model: { ...anatomy.model, layers } }, settings);
  const { units, engineBytes, extras } = footprint;
  const inRam = kvOffload ? [] : units.slice(cpuLayers);
  return {
    ...footprint,
    units: units.map((unit) => ({ ...unit, kvBytes: inRam.includes(unit) ? 0 : unit.kvBytes })),
    engineBytes: engineBytes + sum(inRam, ({ kvBytes }) => kvBytes),
    extras: extras.map(({ name, charge }) => {
      const isInRam = name === "projector" && !projectorOffload;
      return {
        name,
        charge: isInRam ? { ...charge, Gpu: { device: charge.Gpu.host, host: charge.Gpu.device } } : charge,
      };
    }),
  };
}
