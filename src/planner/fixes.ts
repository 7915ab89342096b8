import { firstTrue } from "../api/collections.ts";
import { CPU } from "../api/gpu-node.ts";
import { formatBytes, GiB, MiB } from "../api/units.ts";
import { arrange, wholeOn } from "./charges.ts";
import { canHouse, type Quest } from "./choice.ts";
import type { PlanDevice, PlanNode } from "./fleet.ts";
import type { Extra, Footprint, PlanSizing } from "./footprint.ts";
import { memo } from "./memo.ts";
import { hasOverrides } from "./solver/overrides.ts";
import { Tally } from "./tally.ts";

/** A device of a node that has sized the model. */
export interface Spot {
  node: PlanNode;
  device: PlanDevice;
  sizing: PlanSizing;
}

const CONTEXT_STEP = 256;

/** The smallest changes that were each found to give the model a home. `nearest` is its largest device. */
export function findFixes(quest: Quest, nearest: Spot): string[] {
  const { spec, nodes, sizingOn } = quest;
  const fitsWith = (change: Partial<Quest>): boolean => canHouse({ ...quest, ...change });
  const fitsAs = (change: Partial<Quest["spec"]>): boolean => fitsWith({ spec: { ...spec, ...change } });
  const fitsSized = (size: (old: PlanSizing) => Footprint): boolean => {
    const resized = memo((old: PlanSizing | undefined) => old && { ...old, footprint: size(old) });
    return fitsWith({ sizingOn: (node) => resized(sizingOn(node)) });
  };
  const fitsResized = (change: Parameters<PlanSizing["resize"]>[0]): boolean => fitsSized((old) => old.resize(change));
  const fitsWithout = (extra: Extra["name"]): boolean =>
    nearest.sizing.footprint.extras.some(({ name }) => name === extra) &&
    fitsSized(({ footprint }) => ({ ...footprint, extras: footprint.extras.filter(({ name }) => name !== extra) }));

  const steps = Math.ceil(nearest.sizing.context / CONTEXT_STEP);
  const cut = firstTrue(1, steps - 1, (count) => fitsResized({ contextLength: (steps - count) * CONTEXT_STEP }));
  const kvCache = (["q8_0", "q4_0"] as const).find((type) => type !== spec.kvCache && fitsResized({ kvCache: type }));
  const cpuOffload = (["Experts", "Layers"] as const).find(
    (level) => level !== spec.cpuOffload && fitsAs({ cpuOffload: level }),
  );
  const unforced = { devices: undefined, tensorSplit: undefined };
  return [
    hasOverrides(spec) && fitsAs(unforced) && "remove devices and tensorSplit",
    spec.mlock && fitsAs({ mlock: false }) && "remove mlock",
    spec.split !== "Auto" && fitsAs({ split: "Auto" }) && "set split to Auto",
    cut !== undefined && `lower contextLength to ${(steps - cut) * CONTEXT_STEP}`,
    kvCache && `set kvCache to ${kvCache}`,
    cpuOffload && `set cpuOffload to ${cpuOffload}`,
    fitsWithout("projector") && "set projector to none",
    fitsWithout("draft") && "remove draft",
    fitsWith({ tally: new Tally(nodes) }) && "unpin other models",
    !hasOverrides(spec) && oneMoreDevice(quest, nearest),
  ].filter((fix) => typeof fix === "string");
}

/** A further GPU goes beside the largest. A further CPU is a node of its own. */
function oneMoreDevice(quest: Quest, { node, device, sizing }: Spot): string | undefined {
  const { totalBytes } = arrange(sizing.footprint, wholeOn(sizing.footprint, node.name, device.id)).memory;
  // A multiple of this is printed without rounding, which could otherwise name too little.
  const step = 2 ** Math.floor(Math.log2(Math.max(totalBytes / 64, totalBytes > GiB ? GiB / 4 : MiB)));
  const fitsBeside = (steps: number): boolean => {
    const added = { ...device, id: device.kind === "Cpu" ? CPU : "another", allocatableBytes: steps * step };
    const grown: PlanNode =
      device.kind === "Cpu"
        ? { ...node, name: "", devices: [added], ram: undefined, links: [] }
        : { ...node, devices: [...node.devices, added] };
    const nodes = [grown, ...quest.nodes.filter(({ name }) => name !== grown.name)];
    const sizingOn = (name: string): PlanSizing | undefined => quest.sizingOn(name || node.name);
    return canHouse({ ...quest, nodes, sizingOn, tally: quest.tally.over(nodes) });
  };
  const steps = firstTrue(1, Math.ceil(totalBytes / step), fitsBeside);
  return steps === undefined ? undefined : `add a device with ${formatBytes(steps * step)} available`;
}
