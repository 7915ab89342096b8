import { CPU } from "../../api/gpu-node.ts";
import type { Problem } from "../../rpc/generated/berth.ts";
import type { LlamaBuild } from "../../llama/build.ts";
import type { Device } from "./device.ts";
import { explainNoGpu, hasCardOf, isAnothers, type Vendor } from "./diagnose.ts";
import { discoverGpus } from "./discover.ts";
import { readHostGpus } from "./host-gpus.ts";
import { hostMemoryBytes, systemReserveBytes } from "./host-memory.ts";

export interface DeviceChoice {
  /** A vendor: without a working GPU the node takes no models. `none`: GPUs are left alone. */
  gpu: Vendor | "auto" | "none";
  /** Makes one CPU-backed device of this size, in place of the machine's GPUs. */
  deviceMemory?: number;
  /** The size of the CPU-backed device that a machine without GPUs gets. */
  fallbackMemory?: number;
  /** The RAM that models on GPUs may take besides. */
  hostMemory?: number;
}

export interface Inventory {
  devices: Device[];
  /** Hardware that was found and cannot be used. */
  warnings: string[];
  /** Why there is no device at all. */
  fault?: Problem;
}

/** The ledger's entry for the node's RAM: a device whose memory that is, or else one that takes no models by itself. */
export function ramOf(devices: readonly Device[], { hostMemory }: DeviceChoice): Device {
  const totalBytes = hostMemory ?? hostMemoryBytes() - systemReserveBytes();
  return devices.find(({ kind, isUnified }) => kind === "Cpu" || isUnified) ?? cpuOf(totalBytes);
}

const cpuOf = (totalBytes: number): Device => ({ id: CPU, name: "CPU", kind: "Cpu", totalBytes });

export async function takeInventory(build: LlamaBuild, choice: DeviceChoice): Promise<Inventory> {
  const { gpu, deviceMemory, fallbackMemory } = choice;
  const cpu = cpuOf(deviceMemory ?? fallbackMemory ?? Math.floor(hostMemoryBytes() / 2));
  if (gpu === "none" || deviceMemory !== undefined) return { devices: [cpu], warnings: [] };

  const { devices: found, warnings, nvml } = await discoverGpus(build);
  const devices = found.filter(({ name }) => gpu === "auto" || !isAnothers(gpu, name));
  if (devices.length > 0) return { devices, warnings };
  const host = await readHostGpus();
  if (gpu !== "auto") return { devices, warnings, fault: explainNoGpu(gpu, host, nvml) };
  // Most machines have Intel graphics that nobody means to use.
  const unused = (["nvidia", "amd"] as const).filter((vendor) => hasCardOf(vendor, host));
  return {
    devices: [cpu],
    warnings: unused.length > 0 ? unused.map((vendor) => explainNoGpu(vendor, host, nvml).message) : warnings,
  };
}
