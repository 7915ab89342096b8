import type { Swap } from "../../rpc/generated/history.ts";
import type { Load } from "../arbiter/timeline.ts";
import type { SwapLog } from "./swaps.ts";

export type CountTokens = (model: string, use: "restored" | "reused", tokens: number) => void;

export interface JournalParts {
  swaps: SwapLog;
  countTokens: CountTokens;
  /** What the agent read from the disk for this load, which its engine then found in RAM. */
  takeReadAheadBytes(): number;
}

/** Writes one run's entry in the history, and completes it as the answers come. */
export class Journal {
  swap?: Swap;

  constructor(
    private readonly origin: Pick<Swap, "uid" | "model" | "home" | "device">,
    private readonly fileBytes: number,
    private readonly parts: JournalParts,
  ) {}

  loaded(load: Load, engineReadBytes: number | null, restoredTokens: number): void {
    const aheadBytes = this.parts.takeReadAheadBytes();
    const bytesFromDisk = engineReadBytes === null ? undefined : engineReadBytes + aheadBytes;
    const ramHit = bytesFromDisk === undefined ? undefined : bytesFromDisk < this.fileBytes / 10;
    this.swap = { ...this.origin, ...load, at: Date.now(), bytesFromDisk, ramHit, restoredTokens, reusedTokens: 0 };
    this.parts.swaps.record(this.swap);
    this.parts.countTokens(this.origin.model, "restored", restoredTokens);
  }

  answered(reusedTokens: number, tokensPerSecond: number | undefined): void {
    const { swap, parts } = this;
    if (!swap || (swap.reusedTokens === reusedTokens && swap.tokensPerSecond === tokensPerSecond)) return;
    parts.countTokens(swap.model, "reused", reusedTokens - swap.reusedTokens);
    parts.swaps.record(Object.assign(swap, { reusedTokens, tokensPerSecond }));
  }
}
