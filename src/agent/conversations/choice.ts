import { latestWithin } from "../../planner/recency.ts";
import { backoff } from "../../runtime/time.ts";
import type { SlotUse } from "../engines/slots.ts";

/** One slot's tokens and their cache, in a file. */
export interface Conversation {
  file: string;
  uid: string;
  home: string;
  /** Stands for the model's files, its settings and the engine's build. */
  revision: string;
  tokens: number;
  bytes: number;
  /** In milliseconds since 1970. */
  usedAt: number;
}

export interface Limits {
  bytes: number;
  lifetimeMs: number;
}

/** A shorter prompt is read again about as fast as it is saved and restored. */
export const LEAST_TOKENS = 64;
/** Restoring a token costs far less than reading it, so this much reuse pays for all of it. */
const USEFUL_SHARE = 0.1;
/** The end of the last answer is often read again, since a template may write it differently. */
const CONTINUED_SHARE = 0.9;
const MISSES_BEFORE_PAUSE = 3;
const [FIRST_PAUSE_RUNS, LONGEST_PAUSE_RUNS] = [4, 32];

/** Those that must go so that the rest are within the limits. */
export function beyondLimits<T extends Conversation>(all: readonly T[], limits: Limits, now: number): T[] {
  const fresh = all.filter(({ usedAt }) => now - usedAt < limits.lifetimeMs);
  const kept = new Set(latestWithin(fresh, ({ bytes }) => bytes, limits.bytes));
  return all.filter((conversation) => !kept.has(conversation));
}

/**
 * Whether a slot went on with the conversation that it was given. The engine also hands a slot to a request that
 * shares only its beginning, such as a system prompt, and then the saved conversation is still worth having.
 */
export const wasContinued = ({ tokens }: Conversation, use: SlotUse | undefined): boolean =>
  use !== undefined && use.leastReusedTokens >= CONTINUED_SHARE * tokens;

export const reusedOf = ({ tokens }: Conversation, use: SlotUse | undefined): number =>
  Math.min(tokens, use?.firstReusedTokens ?? 0);

/** Whether saving pays for one model. */
export interface Merit {
  /** The runs in a row that reused nothing of what they were given. */
  misses: number;
  /** The runs that go by before it is tried again. */
  pausedRuns: number;
}

export const UNTRIED: Merit = { misses: 0, pausedRuns: 0 };

export const isUseful = (conversation: Conversation, use: SlotUse | undefined): boolean =>
  reusedOf(conversation, use) >= USEFUL_SHARE * conversation.tokens;

/** A model's use may change, so a pause ends in another try, and each is longer than the last. */
export function afterMiss({ misses }: Merit): Merit {
  const pauses = misses + 1 - MISSES_BEFORE_PAUSE;
  return {
    misses: misses + 1,
    pausedRuns: pauses < 0 ? 0 : backoff(pauses + 1, FIRST_PAUSE_RUNS, LONGEST_PAUSE_RUNS),
  };
}
