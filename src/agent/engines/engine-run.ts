import type { Memory } from "../../api/model-placement.ts";
import { engineProcessBytes } from "../../gguf/sizing.ts";
import type { Run } from "../arbiter/workload.ts";
import type { DeviceMonitor, Holder } from "../devices/monitor.ts";
import type { Engine, EngineProcess, Launch } from "./engine.ts";

export interface Account {
  estimate: Memory;
  /** What the ledger charges now. */
  chargedBytes(): number;
  observed(bytes: number): void;
}

/** Ties an engine's process to its device, so that "stopped" means that the memory is measured free. */
export class EngineRun implements Run {
  readonly process: EngineProcess;
  readonly ended: Promise<string>;
  /** Whether its weights came from the page cache. Null until it has loaded, and where that cannot be measured. */
  ramHit: boolean | null = null;
  private readonly holder: Holder;
  private isSettled = false;

  constructor(
    engine: Engine,
    readonly launch: Launch,
    account: Account,
    private readonly monitor: DeviceMonitor,
  ) {
    this.process = engine.start(launch);
    this.ended = this.process.ended;
    const { weightsBytes, kvBytes } = account.estimate;
    this.holder = {
      device: launch.device.id,
      group: this.process.group,
      bounds: () => ({
        atLeastBytes: this.isSettled ? weightsBytes + kvBytes : 0,
        atMostBytes: account.chargedBytes(),
      }),
      observed: (bytes) => account.observed(bytes),
    };
    monitor.track(this.holder);
  }

  prime(): Promise<boolean> {
    return this.process.hold(engineProcessBytes(this.launch.shape));
  }

  async load(): Promise<void> {
    await this.process.ready();
    this.isSettled = true;
    const fromDisk = this.process.bytesReadFromDisk();
    this.ramHit = fromDisk === null ? null : fromDisk < this.launch.shape.fileBytes / 10;
    void this.monitor.measure();
  }

  async stop(): Promise<void> {
    this.isSettled = false;
    this.process.kill();
    await this.ended;
    await this.monitor.awaitRelease(this.holder);
  }
}
