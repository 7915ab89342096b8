import type { DeviceKind } from "../../api/gpu-node.ts";

export interface Reading {
  usedBytes: number;
  /** What each process holds, where the driver tells. */
  processes: { pid: number; bytes: number }[];
}

export interface Device {
  id: string;
  name: string;
  kind: DeviceKind;
  totalBytes: number;
  /** The engine's name for it, or `BY_UUID`. Absent for the CPU. */
  selector?: string;
  /** Whether a GPU's memory is the node's RAM. */
  isUnified?: boolean;
  /** Absent where use by other programs cannot be measured. The device is then a quota. */
  read?: () => Promise<Reading>;
}
