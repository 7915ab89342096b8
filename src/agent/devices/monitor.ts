import { messageOf } from "../../api/errors.ts";
import { MiB, sum } from "../../api/units.ts";
import { groupOf } from "../../runtime/process-table.ts";
import { Changes, pause } from "../../runtime/time.ts";
import type { Devices } from "../arbiter/arbiter.ts";
import type { DeviceView } from "../arbiter/ledger.ts";
import type { Device, Reading } from "./device.ts";
import { outsideUse, type Holding } from "./outside.ts";

/** One of Berth's engines on one device. */
export interface Holder {
  device: string;
  group: number | undefined;
  /** Its bounds, for when the driver does not attribute memory to it. */
  bounds(): Holding;
  observed(bytes: number): void;
}

interface State {
  device: Device;
  holders: Set<Holder>;
  outsideBytes: number;
  /** The most that outside use could be without the engines that are being released. */
  unexplainedBytes: number;
  measuredAt: number;
  problem?: string;
  reading?: Promise<void>;
}

const DEFAULT_GPU_RESERVE_BYTES = 512 * MiB;
const READ_TIMEOUT_MS = 15_000;
const RELEASE_TIMEOUT_MS = 10_000;
/** A desktop's own use of a GPU moves by about this much. */
const RELEASE_TOLERANCE_BYTES = 32 * MiB;

/** Keeps each device's account in step with what its driver says. */
export class DeviceMonitor implements Devices {
  readonly changes = new Changes();
  reserveBytes: number | undefined;
  private readonly states = new Map<string, State>();
  private readonly releasing = new Set<Holder>();

  constructor(readonly devices: readonly Device[]) {
    for (const device of devices) {
      const measuredAt = device.read ? -Infinity : Infinity;
      this.states.set(device.id, { device, holders: new Set(), outsideBytes: 0, unexplainedBytes: 0, measuredAt });
    }
  }

  views(): DeviceView[] {
    return [...this.states.values()].map(({ device, outsideBytes, measuredAt, problem }) => ({
      id: device.id,
      capacityBytes: this.capacityOf(device),
      outsideBytes: device.read ? outsideBytes : null,
      measuredAt,
      problem,
    }));
  }

  capacityOf({ kind, totalBytes }: Device): number {
    return Math.max(0, totalBytes - (this.reserveBytes ?? (kind === "Gpu" ? DEFAULT_GPU_RESERVE_BYTES : 0)));
  }

  async measure(): Promise<void> {
    await Promise.all([...this.states.values()].map((state) => this.read(state)));
  }

  track(holder: Holder): void {
    this.states.get(holder.device)?.holders.add(holder);
  }

  /**
   * For an engine whose processes are gone: resolves once the driver shows its memory free. What is still held after
   * the deadline counts as outside use, so it is never handed out either.
   */
  async awaitRelease(holder: Holder): Promise<void> {
    const state = this.states.get(holder.device);
    if (!state) return;
    const [goneAt, allowedBytes] = [performance.now(), state.outsideBytes + RELEASE_TOLERANCE_BYTES];
    this.releasing.add(holder);
    for (let waitMs = 2; state.device.read; waitMs = Math.min(waitMs * 2, 100)) {
      await this.read(state);
      const isFresh = state.measuredAt >= goneAt;
      if (isFresh && (state.unexplainedBytes <= allowedBytes || performance.now() - goneAt > RELEASE_TIMEOUT_MS)) break;
      await pause(waitMs);
    }
    state.outsideBytes = Math.max(state.outsideBytes, state.unexplainedBytes);
    state.holders.delete(holder);
    this.releasing.delete(holder);
  }

  /** One reading at a time, so that a hung driver collects no calls. */
  private async read(state: State): Promise<void> {
    const { read } = state.device;
    if (!read) return;
    const startedAt = performance.now();
    const fail = (problem: string): void => void Object.assign(state, { problem, measuredAt: startedAt });
    state.reading ??= this.takeReading(state, read)
      .catch((error: unknown) => fail(messageOf(error)))
      .finally(() => (state.reading = undefined));
    const answered = new AbortController();
    await Promise.race([state.reading, pause(READ_TIMEOUT_MS, answered.signal)]);
    answered.abort();
    if (performance.now() - startedAt >= READ_TIMEOUT_MS) fail("Its driver does not answer.");
    this.changes.notify();
  }

  private async takeReading(state: State, read: () => Promise<Reading>): Promise<void> {
    const startedAt = performance.now();
    // An engine that finishes loading during the reading may not be all in it, so its bounds are taken first.
    const before = new Map([...state.holders].map((holder) => [holder, holder.bounds()]));
    const { usedBytes, processes } = await read();
    const groups = processes.map(({ pid, bytes }) => ({ group: groupOf(pid), bytes }));
    const holdings = [...new Set([...before.keys(), ...state.holders])].map((holder) => {
      const attributed = sum(groups, ({ group, bytes }) => (group !== undefined && group === holder.group ? bytes : 0));
      if (attributed > 0) holder.observed(attributed);
      const now = holder.bounds();
      // Memory and processes are read one after the other, so only a settled engine's figure is exact.
      if (attributed > 0 && now.atLeastBytes > 0 && before.get(holder)?.atLeastBytes) {
        return { holder, atLeastBytes: attributed, atMostBytes: attributed };
      }
      return { holder, ...now, atLeastBytes: Math.min(now.atLeastBytes, before.get(holder)?.atLeastBytes ?? 0) };
    });
    const staying = holdings.filter(({ holder }) => !this.releasing.has(holder));
    state.unexplainedBytes = outsideUse(usedBytes, staying, state.outsideBytes);
    state.outsideBytes = outsideUse(usedBytes, holdings, state.outsideBytes);
    Object.assign(state, { measuredAt: startedAt, problem: undefined });
  }
}
