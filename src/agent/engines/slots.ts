import { orderBy } from "../../api/collections.ts";
import { Changes } from "../../runtime/time.ts";

/** What an engine says of its work. A slot keeps the tokens of its last request. */
export type SlotEvent =
  | { kind: "reading"; slot: number; cachedTokens: number }
  | { kind: "ended"; slot: number; tokens: number }
  | { kind: "generated"; tokens: number; tokensPerSecond: number };

/** The most tokens that a measurement of speed leaves in a slot. */
export const PROBE_TOKENS = 16;

export interface SlotUse {
  isBusy: boolean;
  tokens: number;
  /** What its first request found there and did not read again. */
  firstReusedTokens: number;
  /** The least that any of its requests did. */
  leastReusedTokens: number;
  /** In milliseconds since 1970. */
  usedAt: number;
}

/** The slots that an engine has used since it started. */
export class Slots {
  readonly changes = new Changes();
  readonly used = new Map<number, SlotUse>();
  readonly restored = new Set<number>();
  /** Of the first answer that was long enough to tell. */
  tokensPerSecond?: number;

  get isIdle(): boolean {
    return ![...this.used.values()].some(({ isBusy }) => isBusy);
  }

  /** One that holds no conversation, or else the one that was used longest ago. */
  spareOf(count: number): number {
    const usedAt = (slot: number): number =>
      this.used.get(slot)?.usedAt ?? (this.restored.has(slot) ? -slot : -Infinity);
    return Array.from({ length: count }, (_, slot) => slot).sort(orderBy(usedAt))[0] ?? 0;
  }

  note(event: SlotEvent): void {
    if (event.kind === "generated") {
      if (event.tokens > 1) this.tokensPerSecond ??= event.tokensPerSecond;
      return;
    }
    const use = this.used.get(event.slot);
    if (event.kind === "ended") {
      if (use) Object.assign(use, { isBusy: false, tokens: event.tokens, usedAt: Date.now() });
      this.changes.notify();
    } else if (!use) {
      const reused = { firstReusedTokens: event.cachedTokens, leastReusedTokens: event.cachedTokens };
      this.used.set(event.slot, { ...reused, isBusy: true, tokens: 0, usedAt: Date.now() });
    } else {
      Object.assign(use, { isBusy: true, leastReusedTokens: Math.min(use.leastReusedTokens, event.cachedTokens) });
    }
  }
}
