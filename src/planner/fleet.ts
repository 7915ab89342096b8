import type { DeviceKind } from "../api/gpu-node.ts";
import type { Home, Memory, PlacementSpec } from "../api/model-placement.ts";
import type { NotReady } from "../api/readiness.ts";

export interface PlanDevice {
  id: string;
  kind: DeviceKind;
  allocatableBytes: number;
  /** Set while it cannot be read. It then gets no new homes. */
  problem?: string;
}

export interface PlanNode {
  name: string;
  labels: Record<string, string>;
  cordoned: boolean;
  /** An Awaited node keeps its homes and gets no new ones. A Lost one keeps them only for want of better. */
  link: "Connected" | "Awaited" | "Lost";
  devices: PlanDevice[];
}

export interface PlanSizing {
  layers: number;
  memory: Record<DeviceKind, Memory>;
}

/** What a node found when it read the model's source. */
export type Finding = { sizing: PlanSizing; hasFiles: boolean } | { problem: NotReady };

export interface PlanModel {
  key: string;
  spec: PlacementSpec;
  /** Sorts older models first. */
  seniority: string;
  homes: Home[];
  /** By node, for the spec as it is now. */
  findings: ReadonlyMap<string, Finding>;
}

export interface ModelPlan {
  homes: Home[];
  /** Nodes that should read the source, so that a later plan can use them. */
  inspectors: string[];
  /** Why it has fewer homes than replicas. */
  shortfall?: NotReady;
}
