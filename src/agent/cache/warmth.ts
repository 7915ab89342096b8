import { orderBy } from "../../api/collections.ts";
import { sum } from "../../api/units.ts";
import { isWarmAt } from "../../planner/warm-keeping.ts";
import type { Residency } from "../../rpc/generated/memory.ts";
import { measureResidency, type CachedFile } from "./residency.ts";

interface Reading extends Residency {
  at: number;
  isWarm: boolean;
}

const FRESH_MS = 4000;
/** With many files, a reading lasts this long for each, so that the cost at rest does not grow with them. */
const FRESH_MS_PER_FILE = 250;
/** A sweep ends after this long, and the next goes on with the files that it did not reach. */
const SWEEP_MS = 50;
/** One that overran, on a vast file or a slow disk, is followed by a rest this many times its overrun. */
const REST_FACTOR = 30;
const LONGEST_REST_MS = 60_000;

/** How much of each file was in RAM when it was last measured. */
export class Warmth {
  private readonly readings = new Map<string, Reading>();
  private readonly measuring = new Map<string, Promise<Residency>>();
  private restsUntil = -Infinity;

  /** `onChange` is called when a file turns warm or cold. */
  constructor(private readonly onChange: () => void) {}

  isWarm({ stamp }: CachedFile): boolean {
    return this.readings.get(stamp)?.isWarm ?? false;
  }

  /** Undefined unless each has been measured. */
  residentBytes(files: readonly CachedFile[]): number | undefined {
    const figures = files.flatMap(({ stamp }) => this.readings.get(stamp)?.residentBytes ?? []);
    return figures.length === files.length ? sum(figures, (bytes) => bytes) : undefined;
  }

  /** As last measured, and 0 if it has not been. */
  missingBytes(file: CachedFile): number {
    return file.bytes - (this.residentBytes([file]) ?? file.bytes);
  }

  /** Measures it again, unless that would take a probe of a cold file. */
  async refresh(file: CachedFile): Promise<void> {
    if (this.isWatched(file)) await this.measure(file);
  }

  /** Callers at the same moment share one measurement, so a disk that hangs collects no more. */
  measure(file: CachedFile): Promise<Residency> {
    const measuring =
      this.measuring.get(file.stamp) ??
      measureResidency(file).then((residency) => {
        this.measuring.delete(file.stamp);
        const { residentBytes } = residency;
        const wasWarm = this.isWarm(file);
        this.record(
          file,
          residency,
          residentBytes === undefined ? wasWarm : isWarmAt(residentBytes, file.bytes, wasWarm),
        );
        return residency;
      });
    this.measuring.set(file.stamp, measuring);
    return measuring;
  }

  /** For a file that has just been read whole. Where nothing can be measured, that is taken for warm. */
  async noteRead(file: CachedFile): Promise<void> {
    await this.measuring.get(file.stamp);
    const residency = await this.measure(file);
    if (residency.residentBytes === undefined) this.record(file, residency, true);
  }

  /** Measures the stalest files, within a fixed share of the time. It forgets all others. */
  async sweep(files: readonly CachedFile[], mustYield: () => boolean): Promise<void> {
    const stamps = new Set(files.map(({ stamp }) => stamp));
    for (const stamp of this.readings.keys()) if (!stamps.has(stamp)) this.readings.delete(stamp);

    const startedAt = performance.now();
    if (startedAt < this.restsUntil) return;
    const freshMs = Math.max(FRESH_MS, FRESH_MS_PER_FILE * stamps.size);
    const measuredAt = ({ stamp }: CachedFile): number => this.readings.get(stamp)?.at ?? -Infinity;
    for (const file of files.filter((file) => this.isWatched(file)).sort(orderBy(measuredAt))) {
      if (mustYield() || performance.now() - startedAt > SWEEP_MS) break;
      if (startedAt - measuredAt(file) > freshMs) await this.measure(file);
    }
    this.restsUntil =
      performance.now() + Math.min(REST_FACTOR * (performance.now() - startedAt - SWEEP_MS), LONGEST_REST_MS);
  }

  /** Probing a cold file would keep its disk awake. It is measured again when it is read, or asked about. */
  private isWatched({ stamp }: CachedFile): boolean {
    const reading = this.readings.get(stamp);
    return reading?.method !== "probe" || reading.isWarm;
  }

  private record(file: CachedFile, residency: Residency, isWarm: boolean): void {
    const wasWarm = this.isWarm(file);
    this.readings.set(file.stamp, { ...residency, at: performance.now(), isWarm });
    if (isWarm !== wasWarm) this.onChange();
  }
}
