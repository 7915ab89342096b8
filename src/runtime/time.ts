import { setTimeout as delay } from "node:timers/promises";

/** Node fires a longer timer at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Waits, and returns early instead of throwing if the signal aborts. */
export const pause = (milliseconds: number, signal?: AbortSignal): Promise<void> =>
  delay(milliseconds, undefined, { signal }).catch(() => undefined);

/** The wait before the next try, which doubles with each failure after the first. */
export const backoff = (failures: number, firstMs: number, mostMs: number): number =>
  Math.min(firstMs * 2 ** Math.max(0, failures - 1), mostMs);

/** Tells of changes to something, and lets a caller wait for the state that it needs. */
export class Changes {
  private readonly listeners = new Set<() => void>();

  notify(): void {
    for (const listener of [...this.listeners]) listener();
  }

  /** Returns the function that ends the subscription. */
  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Resolves with whether `holds` became true before the time ran out or the signal aborted. */
  until(holds: () => boolean, timeoutMs: number, signal?: AbortSignal): Promise<boolean> {
    if (holds() || timeoutMs <= 0 || signal?.aborted) return Promise.resolve(holds());
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        unsubscribe();
        signal?.removeEventListener("abort", finish);
        resolve(holds());
      };
      const timer = setTimeout(finish, Math.min(timeoutMs, MAX_TIMER_MS));
      const unsubscribe = this.subscribe(() => {
        if (holds()) finish();
      });
      signal?.addEventListener("abort", finish);
    });
  }
}

/** Does the work now, and again after each pause, until the signal aborts. */
export async function repeat(work: () => Promise<void>, pauseMs: number, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    await work();
    await pause(pauseMs, signal);
  }
}

export const untilAborted = (signal: AbortSignal): Promise<void> =>
  new Promise((resolve) => (signal.aborted ? resolve() : signal.addEventListener("abort", () => resolve())));

/** The work's result, or the given error if it takes too long. The work itself goes on. */
export function within<T>(work: Promise<T>, timeoutMs: number, late: () => Error): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(late()), timeoutMs);
    work.finally(() => clearTimeout(timer)).then(resolve, reject);
  });
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T = void>(): { promise: Promise<T>; resolve: (value: T) => void } {
  let resolve!: (value: T) => void;
  const promise = new Promise<T>((settle) => (resolve = settle));
  return { promise, resolve };
}
