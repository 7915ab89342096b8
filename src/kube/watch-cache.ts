import { createInterface } from "node:readline";
import { messageOf } from "../api/errors.ts";
import { keyOf, type Kind, type KubeObject } from "../api/resource.ts";
import type { Logger } from "../runtime/log.ts";
import { backoff, Changes, pause } from "../runtime/time.ts";
import { KubeError, type KubeClient, type Selection } from "./client.ts";

type WatchEvent<T> =
  | { type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK"; object: T }
  | { type: "ERROR"; object: { code: number; message: string } };

type Listener<T> = (key: string, current: T | undefined, previous: T | undefined) => void;

/** An object that was written an instant ago may be this long on its way to the cache. */
export const CACHE_LAG_MS = 100;

/** The server ends each watch after this. One that stays open much longer has a dead connection. */
const WATCH_SECONDS = 120;

/** Every object of one kind, kept current. While the API server is away it keeps the last that it knew. */
export class WatchCache<T extends KubeObject> {
  readonly changes = new Changes();
  synced = false;
  private readonly objects = new Map<string, T>();
  private readonly listeners: Listener<T>[] = [];
  private resourceVersion: string | undefined;

  constructor(
    private readonly kube: Pick<KubeClient, "list" | "watch">,
    private readonly kind: Kind<T>,
    private readonly log: Logger,
    private readonly selection: Selection = {},
  ) {}

  get(key: string): T | undefined {
    return this.objects.get(key);
  }

  list(): T[] {
    return [...this.objects.values()];
  }

  onChange(listener: Listener<T>): void {
    this.listeners.push(listener);
  }

  /** Follows the API server until the signal aborts. Resolves once the first list is in. */
  async start(signal: AbortSignal): Promise<void> {
    void this.follow(signal);
    await this.changes.until(() => this.synced, Infinity, signal);
  }

  private async follow(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted;) {
      const startedAt = performance.now();
      try {
        await this.watchFrom(this.resourceVersion ?? (await this.relist()), signal);
      } catch (error) {
        // 410: the version is too old. 504: it is too new, as after etcd was restored.
        if (error instanceof KubeError && [410, 504].includes(error.status)) this.resourceVersion = undefined;
        this.log.warn({ kind: this.kind.kind, cause: messageOf(error) }, "watch interrupted");
      }
      failures = performance.now() - startedAt > 5000 ? 0 : failures + 1;
      await pause(backoff(failures, 50, 2000), signal);
    }
  }

  private async relist(): Promise<string> {
    const { items, metadata } = await this.kube.list(this.kind, this.selection);
    const listed = new Map(items.map((item) => [keyOf(item.metadata), item]));
    for (const key of new Set([...this.objects.keys(), ...listed.keys()])) this.store(key, listed.get(key));
    this.resourceVersion = metadata.resourceVersion;
    this.synced = true;
    this.changes.notify();
    return metadata.resourceVersion;
  }

  private async watchFrom(resourceVersion: string, signal: AbortSignal): Promise<void> {
    const query = { resourceVersion, allowWatchBookmarks: "true", timeoutSeconds: String(WATCH_SECONDS) };
    const connection = new AbortController();
    const close = (): void => connection.abort();
    const deadline = setTimeout(close, (WATCH_SECONDS + 10) * 1000);
    signal.addEventListener("abort", close);
    try {
      const input = await this.kube.watch(this.kind, query, connection.signal, this.selection);
      // Closing the connection raises an error there, after the loop has stopped listening.
      const lines = createInterface({ input }).on("error", () => undefined);
      for await (const line of lines) this.handle(JSON.parse(line) as WatchEvent<T>);
    } finally {
      clearTimeout(deadline);
      signal.removeEventListener("abort", close);
      close();
    }
  }

  private handle(event: WatchEvent<T>): void {
    if (event.type === "ERROR") throw new KubeError(event.object.code, event.object.message);
    this.resourceVersion = event.object.metadata.resourceVersion;
    if (event.type === "BOOKMARK") return;
    this.store(keyOf(event.object.metadata), event.type === "DELETED" ? undefined : event.object);
    this.changes.notify();
  }

  private store(key: string, current: T | undefined): void {
    const previous = this.objects.get(key);
    if (previous?.metadata.resourceVersion === current?.metadata.resourceVersion) return;
    if (current) this.objects.set(key, current);
    else this.objects.delete(key);
    for (const listener of this.listeners) listener(key, current, previous);
  }
}
