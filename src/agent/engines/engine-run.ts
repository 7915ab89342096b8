import type { BerthError } from "../../api/errors.ts";
import { CPU } from "../../api/gpu-node.ts";
import { primedProcessBytes } from "../../gguf/sizing.ts";
import type { Swap } from "../../rpc/generated/history.ts";
import { deferred, pause } from "../../runtime/time.ts";
import type { Load } from "../arbiter/timeline.ts";
import type { Progress, Run } from "../arbiter/workload.ts";
import type { Keeper } from "../conversations/keeper.ts";
import type { DeviceMonitor } from "../devices/monitor.ts";
import type { Journal } from "../history/journal.ts";
import type { Holds } from "../splits/holds.ts";
import type { Engine, EngineProcess, Launch } from "./engine.ts";
import { Occupancy, type Charges } from "./occupancy.ts";

export interface RunParts {
  engine: Engine;
  monitor: DeviceMonitor;
  charges: Charges;
  /** Absent for a run that is none of the node's models. */
  journal?: Journal;
  /** Absent if its conversations are not kept. */
  keeper?: Keeper;
  /** Its shards on other nodes, if it has any. */
  holds?: Holds;
  /** Is given the shards whose memory ran out in a load, and says what the waiting requests are told. */
  onExhausted?(shards: number[], account: string): Promise<BerthError>;
}

/** An engine aborts when a worker dies, a moment before that worker's agent says why. */
const WORKER_OBITUARY_MS = 500;
const PROGRESS_MS = 500;

/** One run of a model: its engine here, and its shards elsewhere. */
export class EngineRun implements Run {
  readonly revoked?: Promise<void>;
  private readonly end = deferred<string | BerthError>();
  readonly ended = this.end.promise;
  private started?: { process: EngineProcess; occupancy: Occupancy };
  private isStopped = false;
  /** Taken before its conversations are restored, which may also come from the disk. */
  private loadReadBytes: number | null = null;

  constructor(
    readonly launch: Launch,
    private readonly parts: RunParts,
  ) {
    this.revoked = parts.holds?.revoked;
    void parts.holds?.broken.then(this.end.resolve);
  }

  /** For the holder of a lease. */
  get process(): EngineProcess {
    return this.start().process;
  }

  /** Its record in the history. Absent until it has loaded. */
  get swap(): Swap | undefined {
    return this.parts.journal?.swap;
  }

  get awaitsOthers(): boolean {
    return this.parts.holds !== undefined && !this.started;
  }

  prime(): Promise<boolean> {
    const { shape, home } = this.launch;
    return this.start(true).process.hold(
      primedProcessBytes(
        shape,
        home.shards.some(({ device }) => device !== CPU),
      ),
    );
  }

  pause(isPaused: boolean): void {
    this.process.pause(isPaused);
  }

  async gather(onProgress: Progress): Promise<void> {
    await this.parts.holds?.confirm();
    await this.parts.holds?.acquire("earlier", onProgress);
  }

  async load(onProgress: Progress): Promise<void> {
    const { holds } = this.parts;
    if (holds) await holds.acquire("later", onProgress);
    if (this.isStopped) return;
    const { process, occupancy } = this.start();
    const ticker = holds && setInterval(() => holds.tellTransfers(onProgress), PROGRESS_MS);
    void process.ended.then(() => clearInterval(ticker));
    const ready = process.ready();
    this.parts.keeper?.prepare();
    await ready;
    clearInterval(ticker);
    holds?.tell({ loaded: true });
    occupancy.settle();
    this.loadReadBytes = process.bytesReadFromDisk();
  }

  async restore(): Promise<void> {
    await this.parts.keeper?.restore(this.process, () => this.isStopped);
  }

  loaded(load: Load): void {
    const [{ journal, keeper }, { slots }] = [this.parts, this.process];
    journal?.loaded(load, this.loadReadBytes, keeper?.restoredTokens ?? 0);
    slots.changes.subscribe(() => journal?.answered(keeper?.reusedTokens(slots) ?? 0, slots.tokensPerSecond));
  }

  async save(): Promise<void> {
    await this.parts.keeper?.save(this.process);
  }

  note({ isBusy }: { isBusy: boolean }): void {
    this.parts.holds?.tell({ busy: isBusy });
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    await Promise.all([this.started?.occupancy.end(), this.parts.holds?.release()]);
  }

  private start(isPrimed = false): NonNullable<EngineRun["started"]> {
    if (this.started) return this.started;
    const { engine, monitor, charges, holds, keeper } = this.parts;
    const launch = { ...this.launch, isPrimed, slotsDir: keeper?.prepareDir() };
    const process = engine.start(launch, (node) => holds?.addressOf(node) ?? "");
    void process.ended.then(async (account) => this.end.resolve(await this.explain(process, account)));
    return (this.started = { process, occupancy: new Occupancy(process, charges, monitor) });
  }

  private async explain(process: EngineProcess, account: string): Promise<string | BerthError> {
    if (this.isStopped) return account;
    const exhausted = process.exhaustedShards();
    if (exhausted.length > 0 && this.parts.onExhausted) return this.parts.onExhausted(exhausted, account);
    if (this.parts.holds) await pause(WORKER_OBITUARY_MS);
    return account;
  }
}
