import { formatBytes, formatList } from "../../api/units.ts";
import { BY_UUID, selectDevices } from "../../llama/arguments.ts";
import type { Witness } from "./evidence.ts";
import { error, warning, type Finding } from "./finding.ts";
import { brief, type Invocation } from "./paste/invocation.ts";
import type { Pool } from "./pools.ts";

/** The GPUs that a pasted command would use on a node. */
export interface GpuChoice {
  /** Their ids, in the order of `--tensor-split`. */
  gpus: string[];
  findings: Finding[];
  doubts: string[];
}

/** The variables that hide GPUs, in the order in which they apply, each with the backend that reads it. */
const MASKS = {
  NVIDIA_VISIBLE_DEVICES: BY_UUID,
  CUDA_VISIBLE_DEVICES: BY_UUID,
  ROCR_VISIBLE_DEVICES: "ROCm",
  HIP_VISIBLE_DEVICES: "ROCm",
  GGML_VK_VISIBLE_DEVICES: "Vulkan",
};
/** Cards that differ by less than this are alike. */
const ALIKE = 0.9;

export function chooseGpus(invocation: Invocation, witness: Witness, only: string | undefined): GpuChoice {
  const { devices, splitMode, mainGpu, gpuLayers = 0, tensorSplit = [], names: flags } = invocation;
  const { node, examination } = witness;
  const { gpus: visible, findings, doubts } = visibleGpus(invocation, witness, only);
  // RPC workers add devices, so those that are missing here may be theirs.
  if (doubts.length > 0 || flags.includes("--rpc")) return { gpus: [], findings, doubts };

  const { nameOf } = selectDevices(visible, examination.selectors);
  // A backend numbers the devices that it can see.
  const backends = visible.map((id) => nameOf(id).replace(/\d+$/, ""));
  const names = backends.map(
    (backend, index) => backend + String(backends.slice(0, index).filter((other) => other === backend).length),
  );
  const there = `On ${node.name} it sees ${visible.length > 0 ? formatList(names) : "no GPU"}.`;
  const wanted = devices?.filter((name) => name !== "none") ?? names;
  const missing = wanted.filter((name) => !names.includes(name));
  const gpus = [...new Set(wanted.flatMap((name) => visible[names.indexOf(name)] ?? []))];
  const figures = { gpus: gpus.length };

  if (missing.length > 0) {
    const cause = `--device names ${brief(formatList(missing))}, so the engine will not start. ${there}`;
    findings.push(error("no_such_device", cause, figures, "Name devices that it sees, or remove --device."));
  }
  if (mainGpu > 0 && mainGpu >= gpus.length) {
    // The engine reads the setting only when it does not split by layer.
    const isRead = splitMode !== "layer" && gpus.length > 0;
    const cause = `The main GPU is number ${mainGpu}, counted from 0, which does not exist. ${there}`;
    const effect = isRead ? "The model will not load." : "The setting has no effect here.";
    const fix = gpus.length > 1 ? `Set the main GPU to at most ${gpus.length - 1}.` : "Remove the main GPU setting.";
    findings.push((isRead ? error : warning)("no_such_main_gpu", `${cause} ${effect}`, { ...figures, mainGpu }, fix));
  }
  if (gpus.length === 0 && gpuLayers > 0 && !devices) {
    const fix = invocation.container?.hasGpus === false ? "Give the container --gpus all." : "Use a node with a GPU.";
    findings.push(
      warning("no_gpu", `It asks for layers on a GPU, and all will run on the CPU. ${there}`, figures, fix),
    );
  }
  if (tensorSplit.slice(Math.max(1, gpus.length)).some((share) => share > 0)) {
    const cause = `The split has ${tensorSplit.length} values, and those without a GPU are ignored. ${there}`;
    findings.push(
      warning("too_many_shares", cause, { ...figures, shares: tensorSplit.length }, "Give one value for each GPU."),
    );
  }
  return { gpus: splitMode === "none" ? gpus.filter((_, index) => index === mainGpu) : gpus, findings, doubts };
}

function visibleGpus({ env, container }: Invocation, { node, examination }: Witness, only?: string): GpuChoice {
  const all = node.devices.filter(({ kind }) => kind === "Gpu" && container?.hasGpus !== false).map(({ id }) => id);
  const choice: GpuChoice = { gpus: all, findings: [], doubts: [] };
  for (const [variable, backend] of Object.entries(MASKS)) {
    const mask = env.get(variable);
    const own = choice.gpus.filter((id) => examination.selectors[id]?.startsWith(backend));
    if (!mask || mask.text === "all" || own.length === 0) continue;
    if (!mask.isKnown) choice.doubts.push(`The paste does not give the value of ${variable}.`);
    const entries = mask.text.split(",").map((entry) => entry.trim());
    const found = entries.map((entry) =>
      own.find((id, index) => entry === String(index) || (entry.startsWith("GPU-") && id.startsWith(entry))),
    );
    // The list ends at its first entry that names nothing.
    const end = found.includes(undefined) ? found.indexOf(undefined) : found.length;
    const stray = entries[end];
    if (mask.isKnown && stray && stray !== "-1") {
      const cause = `${variable} names GPU ${brief(stray)}, and ${node.name} has ${own.length}, counted from 0.`;
      choice.findings.push(warning("no_such_device", cause, { gpus: own.length }, `Name only ${formatList(own)}.`));
    }
    const shown = new Set(found.slice(0, end).filter((id) => id !== undefined));
    choice.gpus = [...shown, ...choice.gpus.filter((id) => !own.includes(id))];
  }
  return { ...choice, gpus: choice.gpus.filter((id) => (only ?? id) === id) };
}

/** A warning if devices with unlike room get like shares. It needs no model file. */
export function evenSplit(shares: readonly number[], pools: readonly Pool[], fix: string | undefined): Finding[] {
  const used = pools.flatMap((pool, index) => (shares[index] ? [{ ...pool, share: shares[index] }] : []));
  const evenness = (values: number[]): number => Math.min(...values) / Math.max(...values);
  const rooms = used.map(({ roomBytes }) => roomBytes);
  if (used.length < 2 || evenness(used.map(({ share }) => share)) < ALIKE || !(evenness(rooms) < ALIKE)) return [];
  const sizes = used.map(({ device, roomBytes }) => `${device} has ${formatBytes(roomBytes)}`);
  const byRoom = pools.map(({ roomBytes }) => Math.round((100 * roomBytes) / Math.max(...rooms)));
  return [
    warning(
      "even_split",
      `The split is even, and the devices are not: ${sizes.join(", and ")}. The smallest fills first.`,
      { leastRoomBytes: Math.min(...rooms), mostRoomBytes: Math.max(...rooms) },
      fix ?? `Split by their room: ${byRoom.join()}.`,
    ),
  ];
}
