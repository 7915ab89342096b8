import type { Swap, SwapPhases } from "../../rpc/generated/history.ts";

export type LoadCause = Swap["cause"];

/** The end of one run. It is filled in as that happens. */
export interface Departure {
  name: string;
  stoppingAt?: number;
  savedAt?: number;
}

/** How one model came to be loaded. */
export interface Load {
  cause: LoadCause;
  primed: boolean;
  evicted: string[];
  milliseconds: SwapPhases;
}

/** What is done to make room for a model. */
export interface Approach {
  committedAt: number;
  victims: Set<Departure>;
}

export interface Moments {
  wantedAt: number;
  startedAt: number;
  readyAt: number;
  restoredAt: number;
}

/** Divides the time of a swap among its phases. Of several victims, the slowest counts in each. */
export function traceSwap(approach: Approach | undefined, moments: Moments): Pick<Load, "evicted" | "milliseconds"> {
  const { wantedAt, startedAt, readyAt, restoredAt } = moments;
  const victims = [...(approach?.victims ?? [])].filter(({ stoppingAt }) => stoppingAt !== undefined);
  const latest = (after: number, times: (number | undefined)[]): number =>
    Math.min(startedAt, Math.max(after, ...times.map((time) => time ?? after)));
  const committedAt = latest(wantedAt, [approach?.committedAt ?? startedAt]);
  const drainedAt = latest(
    committedAt,
    victims.map(({ stoppingAt }) => stoppingAt),
  );
  const savedAt = latest(
    drainedAt,
    victims.map((victim) => victim.savedAt),
  );
  const between = (from: number, to: number): number => Math.round((to - from) * 10) / 10;
  return {
    evicted: victims.map(({ name }) => name),
    milliseconds: {
      queue: between(wantedAt, committedAt),
      drain: between(committedAt, drainedAt),
      save: between(drainedAt, savedAt),
      release: between(savedAt, startedAt),
      load: between(startedAt, readyAt),
      restore: between(readyAt, restoredAt),
      total: between(wantedAt, restoredAt),
    },
  };
}
