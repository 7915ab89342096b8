import { rm } from "node:fs/promises";
import { createInterface } from "node:readline";
import { killGroup } from "./process-table.ts";

/**
 * Outlives its parent, however that dies, and ends the process groups that the parent left. Each line of input is the
 * whole list of groups. The end of input is the parent's death.
 */
export async function runGuardian(scratchDir: string): Promise<void> {
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => undefined);
  let groups: number[] = [];
  for await (const line of createInterface({ input: process.stdin })) groups = line.split(" ").map(Number);
  // Signalling group 0 or 1 would reach processes that are not ours.
  await Promise.all(groups.filter((group) => group > 1).map(killGroup));
  await rm(scratchDir, { recursive: true, force: true });
}
