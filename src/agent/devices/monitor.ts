import { messageOf } from "../../api/errors.ts";
import { MiB } from "../../api/units.ts";
import { groupOf } from "../../runtime/process-table.ts";
import { Changes, pause, within } from "../../runtime/time.ts";
import type { Devices } from "../arbiter/arbiter.ts";
import type { DeviceView } from "../arbiter/ledger.ts";
import { DeviceAccount, type Holder } from "./account.ts";
import { readContainer } from "./cgroup.ts";
import { ContainerAccount } from "./container-account.ts";
import type { Device, Reading } from "./device.ts";
import { cgroupLimitBytes, systemReserveBytes } from "./host-memory.ts";

interface State {
  device: Device;
  account: DeviceAccount;
  /** Only for a quota of RAM, in a container with a limit. */
  container?: ContainerAccount;
  measuredAt: number;
  answeredAt: number;
  problem?: string;
  reading?: Promise<void>;
}

const DEFAULT_GPU_RESERVE_BYTES = 512 * MiB;
const READ_TIMEOUT_MS = 15_000;
const RELEASE_TIMEOUT_MS = 10_000;

/** Keeps each device's account in step with what its driver says. */
export class DeviceMonitor implements Devices {
  readonly changes = new Changes();
  reserveBytes: number | undefined;
  private readonly states = new Map<string, State>();

  constructor(
    readonly devices: readonly Device[],
    readonly ram: Device,
  ) {
    for (const device of [...devices, ram]) {
      const isContained = device === ram && !device.read && cgroupLimitBytes() !== undefined;
      const container = isContained ? new ContainerAccount() : undefined;
      const measuredAt = device.read || container ? -Infinity : Infinity;
      this.states.set(device.id, {
        device,
        account: new DeviceAccount(),
        container,
        measuredAt,
        answeredAt: measuredAt,
      });
    }
  }

  views(): DeviceView[] {
    return [...this.states.values()].map(({ device, account, container, measuredAt, answeredAt, problem }) => ({
      id: device.id,
      capacityBytes: this.capacityOf(device),
      outsideBytes: device.read ? account.outsideBytes : null,
      container: container?.view,
      measuredAt,
      answeredAt,
      problem,
    }));
  }

  capacityOf(device: Device): number {
    const reserveBytes = this.devices.includes(device) ? (this.reserveBytes ?? defaultReserveOf(device)) : 0;
    return Math.max(0, device.totalBytes - reserveBytes);
  }

  /** The engine's selector of each GPU. */
  get selectors(): Record<string, string> {
    return Object.fromEntries(this.devices.flatMap(({ id, selector }) => (selector ? [[id, selector]] : [])));
  }

  /** Undefined for a device that is a quota, of whose true state the ledger knows nothing. */
  measured(id: string): Device | undefined {
    return this.devices.find((device) => device.id === id && device.read);
  }

  async measureAll(): Promise<void> {
    await Promise.all([...this.states.keys()].map((id) => this.measure(id)));
  }

  /** One reading at a time, so that a hung driver collects no calls. */
  async measure(device: string): Promise<void> {
    const state = this.states.get(device);
    if (state?.container) this.measureContainer(state);
    const read = state?.device.read;
    if (!read) return;
    const startedAt = performance.now();
    const fail = (error: unknown): void =>
      void Object.assign(state, { problem: messageOf(error), measuredAt: startedAt });
    state.reading ??= takeReading(state, read)
      .catch(fail)
      .finally(() => (state.reading = undefined));
    await within(state.reading, READ_TIMEOUT_MS, () => new Error("Its driver does not answer.")).catch(fail);
    state.answeredAt = performance.now();
    this.changes.notify();
  }

  track(holder: Holder): void {
    const state = this.states.get(holder.device);
    state?.account.add(holder);
    state?.container?.add(holder);
  }

  /** For an engine whose processes are gone: resolves once the driver shows its memory free, or at a deadline. */
  async awaitRelease(holder: Holder): Promise<void> {
    const state = this.states.get(holder.device);
    const goneAt = performance.now();
    for (let waitMs = 2; state?.device.read; waitMs = Math.min(waitMs * 2, 100)) {
      await this.measure(holder.device);
      const isOver = state.account.showsReleased(holder) || performance.now() - goneAt > RELEASE_TIMEOUT_MS;
      if (isOver && state.measuredAt >= goneAt) break;
      await pause(waitMs);
    }
    state?.account.remove(holder);
    state?.container?.remove(holder);
    if (state?.container) this.measureContainer(state);
  }

  private measureContainer(state: State): void {
    state.measuredAt = state.answeredAt = performance.now();
    state.container?.record(readContainer());
    this.changes.notify();
  }
}

/** Apple's working-set limit, which is a Metal device's size, leaves the system its share already. */
const defaultReserveOf = ({ kind, isUnified, read }: Device): number =>
  kind === "Cpu" ? 0 : isUnified && read ? systemReserveBytes() : DEFAULT_GPU_RESERVE_BYTES;

async function takeReading(state: State, read: () => Promise<Reading>): Promise<void> {
  const [startedAt, settled] = [performance.now(), state.account.settledHolders()];
  const { usedBytes, processes } = await read();
  const bytesByGroup = new Map<number | undefined, number>();
  for (const { pid, bytes } of processes) {
    const group = groupOf(pid);
    if (group !== undefined) bytesByGroup.set(group, (bytesByGroup.get(group) ?? 0) + bytes);
  }
  state.account.record(usedBytes, bytesByGroup, settled);
  Object.assign(state, { measuredAt: startedAt, problem: undefined });
}
