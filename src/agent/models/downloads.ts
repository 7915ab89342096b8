import { mkdir, rm } from "node:fs/promises";
import { resolve } from "node:path";
import { ModelProblem } from "../../api/readiness.ts";
import { displaySource, parseSource } from "../../api/source.ts";
import { sum } from "../../api/units.ts";
import type { FileStart } from "../../gguf/header.ts";
import type { ModelPaths } from "../../llama/arguments.ts";
import type { Logger } from "../../runtime/log.ts";
import type { StoredFile } from "../../runtime/stored.ts";
import { Turns } from "../../runtime/turns.ts";
import { folderName, manifestIn, manifestSchema, partPaths, type Manifest, type Origin } from "./download-folder.ts";
import { DownloadSpace } from "./download-space.ts";
import { localFile, type LocalFile } from "./folders.ts";
import { resolveHub } from "./hub.ts";
import { remoteStart, resolveUrl, type Access, type Resolved } from "./remote-file.ts";
import { partialPath, sizeOf, transfer } from "./transfer.ts";
import type { Web } from "./web.ts";

/** The files of one source on this node's disk, shared by every placement of a namespace that names it. */
export class Download {
  /** Called as bytes arrive, whichever placement is fetching them. */
  readonly progressListeners = new Set<(receivedBytes: number) => void>();
  /** Whether the projector that was found beside the files has proved to be of no use to them. */
  hasStrayProjector = false;
  private readonly manifest: StoredFile<Manifest>;
  private readonly turns = new Turns();

  constructor(
    private readonly web: Web,
    private readonly origin: Origin,
    readonly dir: string,
    private readonly space: DownloadSpace,
  ) {
    this.manifest = manifestIn(dir);
  }

  /** The parts, if all are here and whole. This needs no network. */
  async local(): Promise<{ parts: LocalFile[]; projector?: string } | undefined> {
    await this.space.untilStable(this.dir);
    const { files, projector } = (await this.manifest.readIfWhole()) ?? {};
    if (!files) return undefined;
    const parts = await Promise.all(
      partPaths(this.dir, files.length).map((path) => localFile(path).catch(() => undefined)),
    );
    const whole = parts.filter(
      (part, index): part is LocalFile => part !== undefined && part.bytes === files[index]?.bytes,
    );
    return whole.length === files.length ? { parts: whole, projector } : undefined;
  }

  async resolve(access: Access): Promise<Resolved & { starts: FileStart[] }> {
    const source = parseSource(this.origin.source);
    const { files, projector }: Resolved =
      source.scheme === "hf"
        ? await resolveHub(this.web, source, access)
        : { files: await resolveUrl(this.web, this.origin.source, access) };
    const [first] = files;
    const hex = this.origin.sha256?.toLowerCase();
    if (hex && first) {
      if (files.length > 1)
        throw new ModelProblem(
          "InvalidModel",
          `spec.sha256 is the hash of one file, and this model has ${files.length} parts.`,
        );
      if (first.digest?.kind === "sha256" && first.digest.hex !== hex) {
        throw new ModelProblem(
          "InvalidModel",
          `spec.sha256 is ${hex}, and the hub's file has the hash ${first.digest.hex}.`,
        );
      }
      first.digest = { kind: "sha256", hex };
    }
    return { files, projector, starts: files.map((file) => remoteStart(this.web, file, access)) };
  }

  /** Placements take turns, so the second finds the work done, or goes on with it if the first was deleted. */
  fetch(resolved: Resolved, access: Access): Promise<void> {
    const bytes = sum(resolved.files, (file) => file.bytes);
    const newcomer = { name: displaySource(this.origin.source), dir: this.dir, bytes };
    return this.turns.take(() =>
      this.space.withRoom(newcomer, access.signal, () => this.fetchMissing(resolved, access)),
    );
  }

  /** It leaves the manifest too, or the model would need the network after every restart. */
  disownProjector(): void {
    this.hasStrayProjector = true;
    this.turns
      .take(async () => {
        const manifest = await this.manifest.readIfWhole();
        if (manifest) await this.manifest.write({ files: manifest.files });
      })
      .catch(() => undefined);
  }

  private async fetchMissing({ files, projector }: Resolved, access: Access): Promise<void> {
    access.signal.throwIfAborted();
    await mkdir(this.dir, { recursive: true, mode: 0o700 });
    const before = (await this.manifest.readIfWhole())?.files ?? [];
    const jobs = partPaths(this.dir, files.length).flatMap((path, index) =>
      files[index] ? [{ path, file: files[index], old: before[index] }] : [],
    );
    // Parts under other names would be in no manifest, and so never be counted or removed.
    if (before.length > 0 && before.length !== files.length)
      for (const path of partPaths(this.dir, before.length))
        await Promise.all([path, partialPath(path)].map((stale) => rm(stale, { force: true })));
    for (const { path, file, old } of jobs) {
      // Bytes of an earlier version of the file must not be joined to this one.
      const isSame =
        old?.bytes === file.bytes && old.digest?.hex === file.digest?.hex && old.validator === file.validator;
      if (!isSame) await rm(partialPath(path), { force: true });
      if (!isSame || (await sizeOf(path)) !== file.bytes) await rm(path, { force: true });
    }
    await this.manifest.write(
      manifestSchema.parse({ files, projector: this.hasStrayProjector ? undefined : projector }),
    );

    for (const [index, { path, file }] of jobs.entries()) {
      if ((await sizeOf(path)) !== undefined) continue;
      const earlierBytes = sum(files.slice(0, index), ({ bytes }) => bytes);
      await transfer(this.web, file, path, access, (bytes) => {
        for (const listener of this.progressListeners) listener(earlierBytes + bytes);
      });
    }
  }
}

/** For a source of which only the header is read. No namespace has this name, so no other's downloads are found. */
export const NO_NAMESPACE = "_";

/** Downloads are kept apart by namespace: one that could not fetch a model cannot use another's copy. */
export class Downloads {
  private readonly known = new Map<string, Download>();
  private readonly space: DownloadSpace;

  /** Without a budget, unused downloads stay until a new one needs their room on the disk. */
  constructor(
    private readonly web: Web,
    private readonly root: string,
    budgetBytes?: number,
    log?: Logger,
  ) {
    this.space = new DownloadSpace(resolve(root), budgetBytes, log);
  }

  /**
   * Every model of a desired state has now asked for its files. Until the first, or if a model could not be read,
   * it is not known which are in use.
   */
  noteDesiredState(wasReadWhole = true): void {
    void this.space.noteUses(wasReadWhole);
  }

  /** `launched` gives the files of each engine that has not yet ended. */
  watchEngines(launched: () => ModelPaths[]): void {
    this.space.openPaths = () =>
      launched().flatMap(({ model, projector, draft, adapters }) =>
        [model, projector ?? [], draft ?? [], adapters].flat(),
      );
  }

  /** Keeps a download until the returned function is called. A `file://` source may name one too. */
  hold(dir: string): (() => void) | undefined {
    return resolve(dir, "../..") === resolve(this.root) ? this.space.hold(resolve(dir)) : undefined;
  }

  of(namespace: string, origin: Origin): Download {
    const dir = resolve(this.root, namespace, folderName(origin));
    const download = this.known.get(dir) ?? new Download(this.web, origin, dir, this.space);
    if (namespace !== NO_NAMESPACE) this.known.set(dir, download);
    return download;
  }
}
