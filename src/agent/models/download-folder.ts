import { createHash } from "node:crypto";
import { lstat, readdir, rm, rmdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import { codeOf } from "../../api/errors.ts";
import type { PlacementSpec } from "../../api/model-placement.ts";
import { sum } from "../../api/units.ts";
import { partsOf } from "../../gguf/parts.ts";
import { ignoreMissing, StoredFile } from "../../runtime/stored.ts";
import { remoteFileSchema } from "./remote-file.ts";
import { partialPath } from "./transfer.ts";

export type Origin = Pick<PlacementSpec, "source" | "sha256">;

export const manifestSchema = z.object({
  files: z.array(remoteFileSchema.omit({ url: true })),
  projector: z.string().optional(),
});
export type Manifest = z.infer<typeof manifestSchema>;

/** A download as it lies on the disk, whole or not. */
export interface DownloadFolder {
  dir: string;
  /** The files that Berth wrote there, besides the manifest. */
  paths: string[];
  bytes: number;
  usedAt: number;
  /** The folder of the projector that was found beside it. */
  projectorDir?: string;
}

const FOLDER_NAME = /-[0-9a-f]{16}$/;

export function folderName({ source, sha256 }: Origin): string {
  const hash = createHash("sha256")
    .update(`${source}\n${sha256?.toLowerCase() ?? ""}`)
    .digest("hex");
  const label =
    source
      .replace(/\?.*/, "")
      .split("/")
      .at(-1)
      ?.replace(/[^\w.-]+/g, "-")
      .slice(0, 80) ?? "";
  return `${label}-${hash.slice(0, 16)}`;
}

export const manifestIn = (dir: string): StoredFile<Manifest> =>
  new StoredFile(join(dir, "manifest.json"), 1, manifestSchema);

/** The names are Berth's own, so no server chooses where a file lands. */
export const partPaths = (dir: string, count: number): string[] =>
  partsOf(join(dir, count === 1 ? "model.gguf" : `model-00001-of-${String(count).padStart(5, "0")}.gguf`));

/** Only what is certainly Berth's: a link, or a folder without a manifest that this version reads, is passed over. */
export async function findDownloads(root: string): Promise<DownloadFolder[]> {
  const dirs = (await Promise.all((await subfoldersOf(root)).map(subfoldersOf))).flat();
  // One that cannot be read must not stop every other download.
  const found = dirs.filter((dir) => FOLDER_NAME.test(dir)).map((dir) => describeFolder(dir).catch(() => undefined));
  return (await Promise.all(found)).flatMap((folder) => folder ?? []);
}

/** The manifest goes last, so that a removal that is cut short can be finished. */
export async function removeDownload({ dir, paths }: DownloadFolder): Promise<void> {
  for (const path of [...paths, manifestIn(dir).path]) await rm(path, { force: true });
  await rmdir(dir).catch((error: unknown) => {
    if (codeOf(error) !== "ENOTEMPTY") ignoreMissing(error);
  });
}

async function subfoldersOf(dir: string): Promise<string[]> {
  // Such as lost+found, where the downloads have a disk of their own.
  const ignoreClosed = (error: unknown): undefined => (codeOf(error) === "EACCES" ? undefined : ignoreMissing(error));
  const entries = (await readdir(dir, { withFileTypes: true }).catch(ignoreClosed)) ?? [];
  return entries.filter((entry) => entry.isDirectory()).map(({ name }) => join(dir, name));
}

async function describeFolder(dir: string): Promise<DownloadFolder | undefined> {
  const stored = manifestIn(dir);
  const manifest = (await lstat(stored.path)).isFile() ? await stored.read() : undefined;
  if (!manifest) return undefined;
  const files: { path: string; bytes: number }[] = [];
  for (const path of partPaths(dir, manifest.files.length).flatMap((part) => [part, partialPath(part)])) {
    const stats = await lstat(path).catch(ignoreMissing);
    if (stats?.isFile()) files.push({ path, bytes: stats.size });
  }
  return {
    dir,
    paths: files.map(({ path }) => path),
    bytes: sum(files, ({ bytes }) => bytes),
    usedAt: (await lstat(dir)).mtimeMs,
    projectorDir: manifest.projector && join(dirname(dir), folderName({ source: manifest.projector })),
  };
}
