import type { DeviceKind } from "../../api/gpu-node.ts";

export interface Reading {
  usedBytes: number;
  /** What each process holds, where the driver tells. */
  processes: { pid: number; bytes: number }[];
}

/** How to make llama.cpp use one device and no other. */
export interface DeviceSelector {
  name: string;
  env: Record<string, string>;
}

export interface Device {
  id: string;
  name: string;
  kind: DeviceKind;
  totalBytes: number;
  /** Absent for the CPU. */
  selector?: DeviceSelector;
  /** Absent where use by other programs cannot be measured. The device is then a quota. */
  read?: () => Promise<Reading>;
}
