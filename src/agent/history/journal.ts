import type { Swap } from "../../rpc/generated/history.ts";
import type { Load } from "../arbiter/timeline.ts";
import type { SwapLog } from "./swaps.ts";

export type CountTokens = (model: string, use: "restored" | "reused", tokens: number) => void;

export interface ReadAheadBytes {
  /** What the agent read from the disk for this load, which its engine then found in RAM. */
  diskBytes: number;
  /** What was measured not to be in RAM beforehand. */
  missingBytes: number;
}

export interface JournalParts {
  swaps: SwapLog;
  countTokens: CountTokens;
  takeReadAheadBytes(): ReadAheadBytes;
}

function judgeReads(
  fileBytes: number,
  engineBytes: number | null,
  ahead: ReadAheadBytes,
): Pick<Swap, "bytesFromDisk" | "ramHit"> {
  if (engineBytes === null) return {};
  const isLittle = (bytes: number): boolean => bytes < fileBytes / 10;
  const bytesFromDisk = engineBytes + ahead.diskBytes;
  // Some file systems count no reads, so a cold file can seem to have loaded without any.
  return isLittle(bytesFromDisk) && !isLittle(ahead.missingBytes)
    ? {}
    : { bytesFromDisk, ramHit: isLittle(bytesFromDisk) };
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
    const reads = judgeReads(this.fileBytes, engineReadBytes, this.parts.takeReadAheadBytes());
    this.swap = { ...this.origin, ...load, ...reads, at: Date.now(), restoredTokens, reusedTokens: 0 };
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
