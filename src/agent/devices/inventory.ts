import type { Problem } from "../../rpc/generated/berth.ts";
import type { LlamaBuild } from "../engines/llama-build.ts";
import type { Device } from "./device.ts";
import { explainNoGpu, hasCardOf, isAnothers, type Vendor } from "./diagnose.ts";
import { discoverGpus } from "./discover.ts";
import { readHostGpus } from "./host-gpus.ts";
import { hostMemoryBytes } from "./host-memory.ts";

export interface DeviceChoice {
  /** A vendor: without a working GPU the node takes no models. `none`: GPUs are left alone. */
  gpu: Vendor | "auto" | "none";
  /** Makes one CPU-backed device of this size, in place of the machine's GPUs. */
  deviceMemory?: number;
  /** The size of the CPU-backed device that a machine without GPUs gets. */
  fallbackMemory?: number;
}

export interface Inventory {
  devices: Device[];
  /** Hardware that was found and cannot be used. */
  warnings: string[];
  /** Why there is no device at all. */
  fault?: Problem;
}

export async function takeInventory(build: LlamaBuild, choice: DeviceChoice): Promise<Inventory> {
  const { gpu, deviceMemory, fallbackMemory } = choice;
  const totalBytes = deviceMemory ?? fallbackMemory ?? Math.floor(hostMemoryBytes() / 2);
  const cpu: Device = { id: "cpu", name: "CPU", kind: "Cpu", totalBytes };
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
