import type { Logger } from "../../runtime/log.ts";
import { deferred } from "../../runtime/time.ts";
import type { Progress, Run } from "../arbiter/workload.ts";
import type { DeviceMonitor } from "../devices/monitor.ts";
import type { Engine } from "../engines/engine.ts";
import { Occupancy, type Charges } from "../engines/occupancy.ts";
import type { CacheUse } from "./tensor-cache.ts";

export interface ShardParts {
  engine: Engine;
  monitor: DeviceMonitor;
  log: Logger;
  devices: readonly string[];
  charges: Charges;
  openCache(): Promise<CacheUse | undefined>;
  /** Offers the worker to the head. Resolves once its engine has loaded, and fails if it goes first. */
  serve(port: number, onProgress: Progress): Promise<void>;
  /** Asks the head to let go. Resolves once it has, or has had its time. */
  revoke(): Promise<void>;
}

/** One run of the worker that serves this node's shards to another's engine. */
export class ShardRun implements Run {
  private readonly end = deferred<string>();
  readonly ended = this.end.promise;
  private starting?: Promise<{ listening: Promise<number>; occupancy: Occupancy; cache?: CacheUse }>;

  constructor(private readonly parts: ShardParts) {}

  /** It counts as loading until the head's engine has loaded, so that it is not evicted before it has had a turn. */
  async load(onProgress: Progress): Promise<void> {
    const { listening, occupancy, cache } = await (this.starting = this.start());
    await this.parts.serve(await listening, onProgress);
    occupancy.settle();
    void cache?.seal().catch(this.warn);
  }

  note({ isDraining }: { isDraining: boolean }): void {
    if (isDraining) void this.parts.revoke();
  }

  /** Ending a worker aborts the head's engine, so the head goes first. */
  async stop(): Promise<void> {
    await Promise.race([this.parts.revoke(), this.ended]);
    const started = await this.starting?.catch(() => undefined);
    await started?.occupancy.end();
    void started?.cache?.close().catch(this.warn);
  }

  private async start(): NonNullable<ShardRun["starting"]> {
    const { engine, monitor, devices, charges } = this.parts;
    const cache = await this.parts.openCache().catch(this.warn);
    const worker = await engine.startWorker(devices, cache?.dir);
    void worker.ended.then(this.end.resolve);
    return { listening: worker.listening, occupancy: new Occupancy(worker, charges, monitor), cache };
  }

  /** Without its cache, a load only takes longer. */
  private readonly warn = (error: unknown): undefined => {
    this.parts.log.warn({ err: error }, "the tensor cache failed");
  };
}
