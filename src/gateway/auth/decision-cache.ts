import { BerthError, messageOf } from "../../api/errors.ts";

interface Entry<T> {
  value: T;
  decidedAt: number;
}

/** Which cached answers may stand for longer than a moment. */
export type Reuse = "yes" | "both" | "neither";

const REFRESH_MS = 30_000;
/** A "no" is asked again soon, so that a new role or token takes effect while its owner is still looking. */
const DENIAL_MS = 2000;
/** How long a "yes" may serve while the API server cannot be reached. */
const OUTAGE_MS = 3_600_000;
/** How long a caller waits for a due refresh before the cached "yes" serves. */
const PATIENCE_MS = 1000;
const MAX_ENTRIES = 20_000;

/** Answers from the API server, where a falsy one is a "no". */
export class DecisionCache<T> {
  /** Apart, so that no flood of refused callers pushes out the permitted ones. */
  private readonly entries = { yes: new Map<string, Entry<T>>(), no: new Map<string, Entry<T>>() };
  private readonly asking = new Map<string, Promise<T>>();
  private unreachableAt = -Infinity;

  /** `mostAtOnce` bounds the questions about keys that have no "yes". */
  constructor(private readonly mostAtOnce = Infinity) {}

  async get(key: string, ask: () => Promise<T>, reuse: Reuse = "yes"): Promise<T> {
    const entry = reuse === "neither" ? undefined : (this.entries.yes.get(key) ?? this.entries.no.get(key));
    const ageMs = performance.now() - (entry?.decidedAt ?? -Infinity);
    if (entry && !entry.value && ageMs < DENIAL_MS) return entry.value;
    if (!entry?.value && this.asking.size >= this.mostAtOnce && !this.asking.has(key))
      throw new BerthError("gateway_busy", `The gateway is checking ${this.mostAtOnce} new tokens. Try again shortly.`);
    if (!entry || (!entry.value && reuse === "yes") || ageMs >= OUTAGE_MS) return this.refresh(key, ask);
    if (ageMs < REFRESH_MS) return entry.value;

    const refreshed = this.refresh(key, ask).catch(() => entry.value);
    // A busy caller's decision is renewed in the background. One back from a pause waits, or a revoked right would serve once more.
    const isInOutage = performance.now() - this.unreachableAt < REFRESH_MS;
    if (ageMs < 2 * REFRESH_MS || isInOutage) return entry.value;
    return Promise.race([refreshed, new Promise<T>((resolve) => setTimeout(resolve, PATIENCE_MS, entry.value))]);
  }

  private refresh(key: string, ask: () => Promise<T>): Promise<T> {
    const answer =
      this.asking.get(key) ??
      ask()
        .then(
          (value) => this.remember(key, value),
          (error: unknown) => {
            this.unreachableAt = performance.now();
            throw new BerthError(
              "cluster_unreachable",
              `The Kubernetes API server cannot be asked about your rights: ${messageOf(error)}`,
            );
          },
        )
        .finally(() => this.asking.delete(key));
    this.asking.set(key, answer);
    return answer;
  }

  private remember(key: string, value: T): T {
    this.unreachableAt = -Infinity;
    for (const entries of Object.values(this.entries)) entries.delete(key);
    const entries = this.entries[value ? "yes" : "no"];
    entries.set(key, { value, decidedAt: performance.now() });
    // A Map keeps its order, so the first key is the one decided longest ago.
    if (entries.size > MAX_ENTRIES) entries.delete(entries.keys().next().value ?? "");
    return value;
  }
}
