import type { Command } from "../runtime/children.ts";

/** How to run this program again, for the guardian and for the parts of `berth up`. */
export const BERTH: Command = [process.execPath, process.argv[1] ?? ""];

/** Aborts when the process is asked to stop. */
export function stopSignal(): AbortSignal {
  const stop = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => stop.abort());
  return stop.signal;
}
