/** The reads that one file has needed to stay warm. */
export interface Retries {
  reads: number;
  readAt: number;
}

const MOST_READS = 5;
const FIRST_PAUSE_MS = 2000;
/** A file that stayed this long was dropped by chance, and not for lasting want of room. */
const STAYED_MS = 30 * 60_000;

/** For a file that is still warm: whether its reads no longer count against it. */
export const hasStayed = ({ readAt }: Retries, now: number): boolean => now - readAt >= STAYED_MS;

export const afterRead = (retries: Retries | undefined, now: number): Retries => ({
  reads: (retries?.reads ?? 0) + 1,
  readAt: now,
});

export const isExhausted = (retries: Retries | undefined): boolean => (retries?.reads ?? 0) >= MOST_READS;

/** Each read of a file that the kernel drops again waits four times as long as the last, and then they end. */
export const mayReadAgain = (retries: Retries | undefined, now: number): boolean =>
  !retries || (!isExhausted(retries) && now >= retries.readAt + FIRST_PAUSE_MS * 4 ** (retries.reads - 1));

/** A file turns warm when nearly all of it is in RAM, and cold only once a load would miss, so that it does not flap. */
export const isWarmAt = (residentBytes: number, bytes: number, wasWarm: boolean): boolean =>
  residentBytes >= (wasWarm ? 0.9 : 0.97) * bytes;
