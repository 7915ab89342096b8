import { dirname } from "node:path";
import { codeOf, messageOf } from "../../api/errors.ts";
import type { PlacementSpec } from "../../api/model-placement.ts";
import { ModelProblem, type NotReady } from "../../api/readiness.ts";
import { fileSource, parseSource } from "../../api/source.ts";
import { formatBytes, sum } from "../../api/units.ts";
import { readHeaders, type FileStart, type Header } from "../../gguf/header.ts";
import type { Download as Progress } from "../../rpc/generated/berth.ts";
import { backoff, Changes } from "../../runtime/time.ts";
import type { Engine } from "../engines/engine.ts";
import { NoRoom } from "./download-room.ts";
import type { Download, Downloads } from "./downloads.ts";
import type { LocalFile, ModelFolders } from "./folders.ts";
import type { Resolved } from "./remote-file.ts";
import { WrongHash } from "./transfer.ts";
import { RateLimited } from "./web.ts";

/** `projector` is the source of one that was found beside the files. */
export type FilesState<T> =
  | { whole: true; shape: T; projector?: string; parts: LocalFile[] }
  /** `shape` is known once the header has been read, which is before a download begins. */
  | { whole: false; shape?: T; projector?: string; notReady: NotReady; download?: Progress };

/** What can change without making it another set of files. */
export interface Demand {
  /** Whether it has a home here. Without one, only its header is read. */
  housed: boolean;
  needsToken: boolean;
  token?: string;
  tokenProblem?: string;
}

export interface Stores {
  folders: ModelFolders;
  downloads: Downloads;
  engine: Pick<Engine, "version" | "knowsFamily"> & Partial<Pick<Engine, "traits">>;
}

export const AWAITING_HOME: NotReady = { reason: "Preparing", message: "Waiting for a home." };

const RECHECK_MS = 2000;
/** Whole files are verified before each load, so the more there are, the less often each is looked at in between. */
const RECHECK_MS_PER_SOURCE = 200;
const PROGRESS_MS = 1000;

const followed = new Set<object>();

const stampOf = (parts: readonly LocalFile[]): string => parts.map(({ stamp }) => stamp).join();

/** Makes of the headers of a source's parts what sizing needs. */
export type Describe<T> = (name: string, headers: Header[]) => T | Promise<T>;

export async function readDescription<T>(parts: readonly FileStart[], describe: Describe<T>): Promise<T> {
  return describe(parts[0]?.name ?? "", await readHeaders(parts));
}

/** One source's files on this node: finds or fetches them, and keeps watching, so that a mended fault clears itself. */
export class ModelFiles<T> {
  state: FilesState<T> = { whole: false, notReady: { reason: "Preparing", message: "Reading its header." } };
  private readonly closed = new AbortController();
  private attempt = new AbortController();
  private readonly wakeUps = new Changes();
  private readonly location: { path: string } | { download: Download };
  private readonly release?: () => void;
  /** Why the last try found no room, if it did not. */
  private refusal?: NoRoom;
  private remote?: Resolved & { shape: T };
  /** The last header read, so that an unchanged file is not read again, whole or damaged. */
  private lastRead?: { stamp: string; shape: Promise<T> };

  constructor(
    namespace: string,
    origin: Pick<PlacementSpec, "source" | "sha256">,
    private readonly describe: Describe<T>,
    private demand: Demand,
    private readonly stores: Stores,
    private readonly onChange: () => void,
  ) {
    const source = parseSource(origin.source);
    this.location = source.scheme === "file" ? source : { download: stores.downloads.of(namespace, origin) };
    this.release = stores.downloads.hold(
      "path" in this.location ? dirname(this.location.path) : this.location.download.dir,
    );
    followed.add(this);
    void this.follow();
  }

  get stamp(): string | undefined {
    return this.state.whole ? stampOf(this.state.parts) : undefined;
  }

  /** Absent for a file in a model folder. */
  get download(): Download | undefined {
    return "download" in this.location ? this.location.download : undefined;
  }

  update(demand: Demand): void {
    if (JSON.stringify(demand) === JSON.stringify(this.demand)) return;
    this.demand = demand;
    this.attempt.abort();
    this.wakeUps.notify();
  }

  close(): void {
    followed.delete(this);
    this.closed.abort();
    this.attempt.abort();
    this.release?.();
  }

  /** Looks at the disk now. It is called before a swap, so that nothing is evicted for a file that has gone bad. */
  async verify(): Promise<void> {
    if (!this.state.whole) return;
    try {
      if (!(await this.findLocal()))
        this.fail(new ModelProblem("Downloading", "Its download is missing or damaged, and is being fetched again."));
    } catch (error) {
      this.fail(error);
    }
    this.wakeUps.notify();
  }

  private async follow(): Promise<void> {
    for (let failures = 0; !this.closed.signal.aborted;) {
      const { signal } = (this.attempt = new AbortController());
      const [demand, receivedBefore] = [this.demand, this.receivedBytes()];
      let waitMs = RECHECK_MS;
      try {
        if (!(await this.findLocal()) && this.download) await this.fetch(this.download, signal);
        [failures, this.refusal] = [0, undefined];
      } catch (error) {
        if (signal.aborted) continue;
        if (error instanceof NoRoom) {
          // What the host said is kept, so looking for room again soon costs no request.
          this.refusal = this.refusal && error.isMuchLike(this.refusal) ? this.refusal : error;
        } else {
          failures = this.receivedBytes() > receivedBefore && !(error instanceof WrongHash) ? 1 : failures + 1;
          if (this.download) waitMs = retryDelay(error, failures);
          [this.remote, this.refusal] = [undefined, undefined];
        }
        this.fail(this.refusal ?? error);
      }
      const { whole } = this.state;
      if (whole) waitMs = Math.max(waitMs, RECHECK_MS_PER_SOURCE * followed.size);
      const isDue = (): boolean => this.demand !== demand || (whole && !this.state.whole);
      await this.wakeUps.until(isDue, waitMs, this.closed.signal);
    }
  }

  private async findLocal(): Promise<boolean> {
    const found = "path" in this.location ? await this.open(this.location.path) : await this.location.download.local();
    if (!found) return false;
    const { parts, projector } = found;
    const stamp = stampOf(parts);
    if (this.lastRead?.stamp !== stamp) this.lastRead = { stamp, shape: readDescription(parts, this.describe) };
    const shape = await this.lastRead.shape.catch((error: unknown) => {
      if (!(error instanceof ModelProblem && error.reason === "InvalidModel")) this.lastRead = undefined;
      throw error;
    });
    if (this.stamp !== stamp || this.state.projector !== projector) this.set({ whole: true, shape, projector, parts });
    return true;
  }

  private async open(path: string): Promise<{ parts: LocalFile[]; projector?: string }> {
    const parts = await this.stores.folders.open(path);
    const projector = await this.stores.folders.projectorFor(parts[0]?.path ?? path);
    return { parts, projector: projector && fileSource(projector) };
  }

  private async fetch(download: Download, signal: AbortSignal): Promise<void> {
    const { housed, needsToken, token, tokenProblem } = this.demand;
    if (tokenProblem) throw new ModelProblem("SourceForbidden", tokenProblem);
    if (needsToken && !token) throw new ModelProblem("Preparing", "Waiting for the operator to send its token.");
    if (!this.remote) {
      const { starts, ...resolved } = await download.resolve({ token, signal });
      this.remote = { ...resolved, shape: await readDescription(starts, this.describe) };
    }
    const { files, projector, shape } = this.remote;
    if (!housed) {
      this.set({ whole: false, shape, projector, notReady: AWAITING_HOME });
      return;
    }

    const totalBytes = sum(files, ({ bytes }) => bytes);
    let shownAt = -Infinity;
    const show = (receivedBytes: number): void => {
      const message = `Downloading: ${Math.floor((100 * receivedBytes) / totalBytes)}% of ${formatBytes(totalBytes)}.`;
      this.state = {
        whole: false,
        shape,
        projector,
        notReady: { reason: "Downloading", message },
        download: { receivedBytes, totalBytes },
      };
      if (performance.now() - shownAt < PROGRESS_MS) return;
      shownAt = performance.now();
      this.onChange();
    };
    // A refusal stands until there is room, rather than flicker with each try.
    if (!this.refusal) show(this.receivedBytes());
    download.progressListeners.add(show);
    await download
      .fetch({ files, projector }, { token, signal })
      .finally(() => download.progressListeners.delete(show));
    this.remote = undefined;
    await this.findLocal();
  }

  private receivedBytes(): number {
    return this.state.whole ? 0 : (this.state.download?.receivedBytes ?? 0);
  }

  private fail(error: unknown): void {
    const isRemote = this.download !== undefined;
    const { reason, message } =
      error instanceof ModelProblem
        ? error
        : new ModelProblem(
            isRemote ? "DownloadFailed" : "InvalidModel",
            codeOf(error) === "ENOSPC" ? `The disk is full: ${messageOf(error)}` : messageOf(error),
          );
    // A download keeps its sizing, and so its home and its progress, through a fault.
    const kept = isRemote
      ? {
          shape: this.state.shape,
          projector: this.state.projector,
          download: this.state.whole ? undefined : this.state.download,
        }
      : {};
    this.set({ whole: false, ...kept, notReady: { reason, message } });
  }

  private set(state: FilesState<T>): void {
    const isSame =
      !state.whole &&
      !this.state.whole &&
      state.notReady.message === this.state.notReady.message &&
      state.shape === this.state.shape;
    this.state = state;
    if (!isSame) this.onChange();
  }
}

function retryDelay(error: unknown, failures: number): number {
  if (error instanceof RateLimited) return error.waitMs;
  // Each of these tries costs a whole download, and after the second the fault is likely to be in the spec.
  if (error instanceof WrongHash) return failures < 3 ? 2000 : 6 * 3_600_000;
  return backoff(failures, 1000, 60_000);
}
