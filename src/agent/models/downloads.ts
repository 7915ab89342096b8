import { createHash } from "node:crypto";
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import type { PlacementSpec } from "../../api/model-placement.ts";
import { ModelProblem } from "../../api/readiness.ts";
import { parseSource } from "../../api/source.ts";
import { sum } from "../../api/units.ts";
import type { FileStart } from "../../gguf/header.ts";
import { partsOf } from "../../gguf/parts.ts";
import type { Logger } from "../../runtime/log.ts";
import { StoredFile } from "../../runtime/stored.ts";
import { Turns } from "../../runtime/turns.ts";
import { localFile, type LocalFile } from "./folders.ts";
import { resolveHub } from "./hub.ts";
import { remoteFileSchema, remoteStart, resolveUrl, type Access, type Resolved } from "./remote-file.ts";
import { partialPath, sizeOf, transfer } from "./transfer.ts";
import type { Web } from "./web.ts";

type Origin = Pick<PlacementSpec, "source" | "sha256">;

const manifestSchema = z.object({
  files: z.array(remoteFileSchema.omit({ url: true })),
  projector: z.string().optional(),
});
type Manifest = z.infer<typeof manifestSchema>;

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
    private readonly dir: string,
  ) {
    this.manifest = new StoredFile(join(dir, "manifest.json"), 1, manifestSchema);
  }

  /** The parts, if all are here and whole. This needs no network. */
  async local(): Promise<{ parts: LocalFile[]; projector?: string } | undefined> {
    const { files, projector } = (await this.manifest.readIfWhole()) ?? {};
    if (!files) return undefined;
    const parts = await Promise.all(this.paths(files.length).map((path) => localFile(path).catch(() => undefined)));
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
    return this.turns.take(() => this.fetchMissing(resolved, access));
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
    const jobs = this.paths(files.length).flatMap((path, index) =>
      files[index] ? [{ path, file: files[index], old: before[index] }] : [],
    );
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

  /** The names are Berth's own, so no server chooses where a file lands. */
  private paths(count: number): string[] {
    return partsOf(
      join(this.dir, count === 1 ? "model.gguf" : `model-00001-of-${String(count).padStart(5, "0")}.gguf`),
    );
  }
}

/** For a source of which only the header is read. No namespace has this name, so no other's downloads are found. */
export const NO_NAMESPACE = "_";

/** Downloads are kept apart by namespace: one that could not fetch a model cannot use another's copy. */
export class Downloads {
  private readonly known = new Map<string, Download>();

  constructor(
    private readonly web: Web,
    private readonly root: string,
  ) {}

  static open(web: Web, root: string, budgetBytes: number | undefined, log: Logger): Promise<Downloads> {
    void [budgetBytes, log];
    return Promise.resolve(new Downloads(web, root));
  }

  /** Every model of a desired state has now asked for its files. Until the first, it is not known which are in use. */
  noteDesiredState(): void {
    return;
  }

  of(namespace: string, origin: Origin): Download {
    const hash = createHash("sha256")
      .update(`${origin.source}\n${origin.sha256?.toLowerCase() ?? ""}`)
      .digest("hex");
    const label =
      origin.source
        .replace(/\?.*/, "")
        .split("/")
        .at(-1)
        ?.replace(/[^\w.-]+/g, "-")
        .slice(0, 80) ?? "";
    const dir = join(this.root, namespace, `${label}-${hash.slice(0, 16)}`);
    const download = this.known.get(dir) ?? new Download(this.web, origin, dir);
    if (namespace !== NO_NAMESPACE) this.known.set(dir, download);
    return download;
  }
}
