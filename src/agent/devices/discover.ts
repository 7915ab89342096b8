import { messageOf } from "../../api/errors.ts";
import type { ListedDevice, LlamaBuild } from "../../llama/build.ts";
import { BY_UUID } from "../../llama/arguments.ts";
import type { Device } from "./device.ts";
import type { NvmlState } from "./diagnose.ts";
import { hostMemoryBytes, usedHostBytes } from "./host-memory.ts";
import { NOT_SUPPORTED, Nvml, NvmlError, type NvidiaGpu } from "./nvml.ts";

export interface Discovery {
  devices: Device[];
  warnings: string[];
  nvml: NvmlState;
}

/** The GPUs that the engine can use: NVIDIA's through NVML, and the rest through the engine's own list. */
export async function discoverGpus(build: LlamaBuild): Promise<Discovery> {
  const listed = await build.listDevices();
  const warnings: string[] = [];
  const warn = (error: unknown): undefined => void warnings.push(messageOf(error));
  const nvml = await Nvml.open().catch(warn);
  const count = (await nvml?.count().catch(warn)) ?? 0;
  const found = await Promise.all(Array.from({ length: count }, async (_, index) => nvml?.gpu(index).catch(warn)));
  const gpus = found.filter((gpu) => gpu !== undefined);
  const visible = gpus.filter(isVisible);
  const [failure] = warnings;
  const devices = nvml ? await nvidiaDevices(nvml, visible, listed, warn) : [];
  const hidden = gpus.filter(({ name }) => !visible.some((gpu) => gpu.name === name));

  // A build with two backends lists one card twice, and it must have one ledger.
  const claimed = new Set([...devices, ...hidden].map(({ name }) => name));
  const backendOf = ({ name }: ListedDevice): string => name.replace(/\d+$/, "");
  const others = listed.filter((entry) => {
    const first = listed.find(({ description }) => description === entry.description) ?? entry;
    return !claimed.has(entry.description) && backendOf(first) === backendOf(entry);
  });
  return {
    devices: [...devices, ...others.map((entry) => listedDevice(entry, build))],
    warnings,
    nvml: failure !== undefined ? { failure } : nvml ? { gpus: visible.length } : "missing",
  };
}

async function nvidiaDevices(
  nvml: Nvml,
  gpus: NvidiaGpu[],
  listed: ListedDevice[],
  warn: (error: unknown) => undefined,
): Promise<Device[]> {
  const devices: Device[] = [];
  for (const gpu of gpus) {
    const sameName = listed.filter(({ description }) => description === gpu.name);
    const [only] = sameName;
    if (!only)
      warn(`${gpu.name} is unused, because this build of llama.cpp does not list it. Use a CUDA or Vulkan build.`);
    const hasCuda = sameName.some(({ name }) => name.startsWith("CUDA"));
    // Only CUDA selects by UUID. Under another backend twins cannot be told apart, so the engine's list serves.
    if (!only || (!hasCuda && sameName.length > 1)) continue;
    const memory = await nvml.read(gpu.uuid).then(
      ({ totalBytes }) => ({ totalBytes, read: () => nvml.read(gpu.uuid) }),
      // A GPU that shares the machine's RAM has no memory of its own to report.
      (error: unknown) => (error instanceof NvmlError && error.code === NOT_SUPPORTED ? unifiedMemory() : warn(error)),
    );
    if (!memory) continue;
    devices.push({
      id: gpu.uuid,
      name: gpu.name,
      kind: "Gpu",
      selector: hasCuda ? BY_UUID : only.name,
      ...memory,
    });
  }
  return devices;
}

const unifiedMemory = (): Pick<Device, "totalBytes" | "isUnified" | "read"> => ({
  totalBytes: hostMemoryBytes(),
  isUnified: true,
  read: () => Promise.resolve({ usedBytes: usedHostBytes(), processes: [] }),
});

/** NVML ignores CUDA_VISIBLE_DEVICES, but whoever set it means it. Indices are those that nvidia-smi shows. */
function isVisible({ index, uuid }: NvidiaGpu): boolean {
  const visible = process.env.CUDA_VISIBLE_DEVICES?.split(",").map((entry) => entry.trim());
  return (
    visible?.some((entry) => entry === String(index) || (entry.startsWith("GPU-") && uuid.startsWith(entry))) ?? true
  );
}

function listedDevice({ name, description, totalBytes }: ListedDevice, build: LlamaBuild): Device {
  const device: Device = { id: name, name: description, kind: "Gpu", totalBytes, selector: name };
  // Metal's figure for free memory counts only the process that asks.
  if (/^(MTL|Metal)/.test(name)) return { ...device, isUnified: true };
  return {
    ...device,
    read: async () => {
      const entry = (await build.listDevices()).find((candidate) => candidate.name === name);
      if (!entry) throw new Error(`llama.cpp no longer lists ${name}.`);
      return { usedBytes: entry.totalBytes - entry.freeBytes, processes: [] };
    },
  };
}
