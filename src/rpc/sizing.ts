import { sizeFor, type SizingSpec } from "../gguf/sizing.ts";
import type { PlanSizing } from "../planner/footprint.ts";
import type { Sizing } from "./generated/berth.ts";

/** How long an agent may take to read the headers of a model that it is asked about. */
export const EXAMINE_TIMEOUT_MS = 20_000;

/** What an agent's reading of a model comes to under a spec. */
export function sizingFrom(sizing: Sizing | undefined, spec: SizingSpec): PlanSizing | undefined {
  const { anatomy, corrections } = sizing ?? {};
  return anatomy?.model && sizeFor({ ...anatomy, model: anatomy.model }, spec, corrections);
}
