import { engineProcessBytes } from "../../gguf/sizing.ts";
import type { Run } from "../arbiter/workload.ts";
import type { Holder } from "../devices/account.ts";
import type { DeviceMonitor } from "../devices/monitor.ts";
import type { Engine, EngineProcess, Launch } from "./engine.ts";

/** Ties an engine's process to its device, so that "stopped" means that the memory is measured free. */
export class EngineRun implements Run {
  readonly process: EngineProcess;
  readonly ended: Promise<string>;
  /** Whether its weights came from the page cache. Null until it has loaded, and where that cannot be measured. */
  ramHit: boolean | null = null;
  private readonly holder: Holder;

  constructor(
    engine: Engine,
    readonly launch: Launch,
    charge: Pick<Holder, "estimateBytes" | "chargedBytes" | "observed">,
    private readonly monitor: DeviceMonitor,
  ) {
    this.process = engine.start(launch);
    this.ended = this.process.ended;
    this.holder = { ...charge, device: launch.device.id, group: this.process.group, isSettled: false };
    monitor.track(this.holder);
  }

  prime(): Promise<boolean> {
    return this.process.hold(engineProcessBytes(this.launch.shape));
  }

  async load(): Promise<void> {
    await this.process.ready();
    this.holder.isSettled = true;
    const fromDisk = this.process.bytesReadFromDisk();
    this.ramHit = fromDisk === null ? null : fromDisk < this.launch.shape.fileBytes / 10;
    void this.monitor.measure(this.holder.device);
  }

  async stop(): Promise<void> {
    this.holder.isSettled = false;
    this.process.kill();
    await this.ended;
    await this.monitor.awaitRelease(this.holder);
  }
}
