import type { PlacementSpec } from "../../api/model-placement.ts";

export interface GivenDevice {
  node: string;
  bytes: number;
}

export interface PlanOptions extends Pick<
  PlacementSpec,
  "kvCache" | "parallel" | "split" | "cpuOffload" | "projector" | "draft"
> {
  devices: GivenDevice[];
  context?: number;
  adapter?: string[];
  backend?: string;
  llamaCpp?: string;
  json?: boolean;
}
