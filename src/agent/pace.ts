/** A rest is rounded down to one of these. */
const REST_STEPS_SECONDS = [0, 8, 12, 16, 20, 30, 45, 70, 110];
const FORGOTTEN_AFTER_MS = 180_000;
const LEAST_REST_MS = 8000;
const KEPT_PAUSES = 16;

/** How closely the requests for one home follow each other. */
export class Pace {
  private isBusy = false;
  private changedAt = -Infinity;
  private readonly pausesMs: number[] = [];

  note(isBusy: boolean, now: number): void {
    if (isBusy === this.isBusy) return;
    const lastedMs = now - this.changedAt;
    if (isBusy && lastedMs < FORGOTTEN_AFTER_MS) this.pausesMs.push(lastedMs);
    // Requests that overlap leave no pauses to count.
    if (!isBusy && lastedMs >= LEAST_REST_MS) this.pausesMs.push(0);
    if (this.pausesMs.length > KEPT_PAUSES) this.pausesMs.shift();
    [this.isBusy, this.changedAt] = [isBusy, now];
  }

  /** Its usual short pause, or the present one if that is unusually long. Undefined if it is not in use at all. */
  restSeconds(now: number): number | undefined {
    const lastedMs = now - this.changedAt;
    if (this.isBusy && lastedMs >= LEAST_REST_MS) return 0;
    if (lastedMs >= FORGOTTEN_AFTER_MS) return undefined;
    const sorted = this.pausesMs.length < 4 ? [] : this.pausesMs.toSorted((a, b) => a - b);
    const quartile = (which: number): number => sorted[Math.floor((which * (sorted.length - 1)) / 4)] ?? 0;
    const [shortMs, longMs] = [quartile(1), quartile(3)];
    // The less regular the requests, the longer a pause may be by chance.
    const isUnusual = !this.isBusy && lastedMs > 2.5 * longMs + 2 * (longMs - shortMs);
    const restMs = isUnusual ? lastedMs : shortMs;
    return REST_STEPS_SECONDS.findLast((step) => step * 1000 <= restMs);
  }
}
