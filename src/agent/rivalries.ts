import type { Rivalry } from "../rpc/generated/traffic.ts";

/** There, back, and there again. */
const SWAPS = 3;
const LONGEST_SPAN_MS = 120_000;
/** A shorter burst of swaps is over before a move would be. */
const LEAST_AGE_MS = 5000;
/** The reported span stands until the true one is this many times longer or shorter. */
const SPAN_SLACK = 1.25;

interface Feud extends Omit<Rivalry, "swaps"> {
  beganAt: number;
  /** Of its latest swaps. */
  times: number[];
}

/** Finds the pairs of models that keep evicting each other. */
export class Rivalries {
  private readonly feuds = new Map<string, Feud>();

  note(device: string, loaded: string, evicted: string, now: number): void {
    const models = [loaded, evicted].sort();
    const key = [device, ...models].join();
    const feud = this.feuds.get(key) ?? { device, models, seconds: 0, beganAt: now, times: [] };
    this.feuds.set(key, feud);
    feud.times = [...feud.times, now].slice(-SWAPS);
    const seconds = Math.ceil((now - (feud.times[0] ?? now)) / 1000);
    if (seconds > SPAN_SLACK * feud.seconds + 1 || SPAN_SLACK * seconds + 1 < feud.seconds || feud.seconds === 0)
      feud.seconds = seconds;
  }

  /** Once a device has lost a home, its past swaps say nothing of the next. */
  forget(device: string): void {
    for (const [key, feud] of this.feuds) if (feud.device === device) this.feuds.delete(key);
  }

  /** Those that are going on. */
  list(now: number): Rivalry[] {
    return [...this.feuds].flatMap(([key, { device, models, seconds, beganAt, times }]) => {
      const [firstAt, lastAt] = [times[0] ?? now, times.at(-1) ?? now];
      if (now - lastAt > LONGEST_SPAN_MS) this.feuds.delete(key);
      const isHabit = times.length === SWAPS && lastAt - firstAt <= LONGEST_SPAN_MS && lastAt - beganAt >= LEAST_AGE_MS;
      const goesOn = now - lastAt <= Math.max(LEAST_AGE_MS, lastAt - firstAt);
      return isHabit && goesOn ? [{ device, models, swaps: SWAPS, seconds }] : [];
    });
  }
}
