import { backoff, MAX_TIMER_MS } from "../runtime/time.ts";

/** Brings one key to its desired state. It may return the milliseconds after which to look again. */
export type Reconcile = (key: string) => Promise<number | undefined> | number | undefined;

export interface WorkQueueOptions {
  reconcile: Reconcile;
  workers: number;
  onError(key: string, error: unknown): void;
}

/** Keys to reconcile. Duplicates merge, no key is worked on twice at once, and a failed one returns after a back-off. */
export class WorkQueue {
  private readonly waiting = new Set<string>();
  private readonly active = new Set<string>();
  private readonly failures = new Map<string, number>();
  private readonly timers = new Map<string, NodeJS.Timeout>();
  private wakeScheduled = false;

  constructor(private readonly options: WorkQueueOptions) {}

  get depth(): number {
    return this.waiting.size;
  }

  add(key: string): void {
    this.waiting.add(key);
    if (this.wakeScheduled) return;
    this.wakeScheduled = true;
    // Waiting one turn lets a burst of events become one piece of work.
    setImmediate(() => {
      this.wakeScheduled = false;
      this.dispatch();
    });
  }

  private dispatch(): void {
    for (const key of this.waiting) {
      if (this.active.size >= this.options.workers) return;
      if (!this.active.has(key)) void this.work(key);
    }
  }

  private async work(key: string): Promise<void> {
    this.waiting.delete(key);
    this.active.add(key);
    clearTimeout(this.timers.get(key));
    this.timers.delete(key);
    const againInMs = await this.attempt(key);
    if (againInMs !== undefined)
      this.timers.set(
        key,
        setTimeout(() => this.add(key), Math.min(againInMs, MAX_TIMER_MS)),
      );
    this.active.delete(key);
    this.dispatch();
  }

  private async attempt(key: string): Promise<number | undefined> {
    try {
      const againInMs = await this.options.reconcile(key);
      this.failures.delete(key);
      return againInMs;
    } catch (error) {
      const failures = (this.failures.get(key) ?? 0) + 1;
      this.failures.set(key, failures);
      this.options.onError(key, error);
      return backoff(failures, 50, 5000);
    }
  }
}
