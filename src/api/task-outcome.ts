import { orderBy } from "./collections.ts";
import { MOST_RESULTS } from "./gpu-task.ts";

const MOST_MESSAGES = 5;

/** As many as a result lists: failures first, and then what was skipped. */
export const worstFirst = <T extends { error?: string; skipped?: string }>(
  entries: readonly T[],
  most = MOST_RESULTS,
): T[] =>
  entries
    .toSorted(
      orderBy(
        ({ error }) => error === undefined,
        ({ skipped }) => skipped === undefined,
      ),
    )
    .slice(0, most);

/** The first few that differ, so that a message stays short on a large fleet. */
export function joinMessages(messages: readonly string[]): string {
  const distinct = [...new Set(messages)];
  const more = distinct.length > MOST_MESSAGES ? ` And ${distinct.length - MOST_MESSAGES} more.` : "";
  return distinct.slice(0, MOST_MESSAGES).join(" ") + more;
}
