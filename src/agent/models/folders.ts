import { open, readdir, realpath, stat } from "node:fs/promises";
import { dirname, join, resolve, sep } from "node:path";
import { codeOf, messageOf } from "../../api/errors.ts";
import { ModelProblem } from "../../api/readiness.ts";
import { formatList } from "../../api/units.ts";
import type { FileStart } from "../../gguf/header.ts";
import { isModelFile, partsOf, projectorBeside } from "../../gguf/parts.ts";
import type { ModelFile } from "../../rpc/generated/berth.ts";

const MAX_DEPTH = 8;

export interface LocalFile extends FileStart {
  path: string;
  /** Changes when the file is replaced or written to. */
  stamp: string;
}

const isInside = (path: string, folder: string): boolean =>
  path.startsWith(folder.endsWith(sep) ? folder : folder + sep);

export async function localFile(path: string): Promise<LocalFile> {
  const stats = await stat(path).catch((error: unknown) => {
    throw unreadable(path, error);
  });
  if (!stats.isFile()) throw new ModelProblem("InvalidModel", `${path} is not a file. Name the .gguf file itself.`);
  return {
    name: path,
    path,
    bytes: stats.size,
    stamp: `${stats.ino}:${stats.size}:${stats.mtimeMs}`,
    async read(length) {
      const file = await open(path).catch((error: unknown) => {
        throw unreadable(path, error);
      });
      const { buffer, bytesRead } = await file
        .read(Buffer.allocUnsafe(length), 0, length, 0)
        .finally(() => file.close());
      return buffer.subarray(0, bytesRead);
    },
  };
}

const unreadable = (path: string, error: unknown): ModelProblem =>
  codeOf(error) === "ENOENT"
    ? new ModelProblem("SourceNotFound", `${path} does not exist.`)
    : new ModelProblem("SourceForbidden", `${path} cannot be read: ${messageOf(error)}.`);

/** The folders that `file://` sources may name. Berth only reads them. */
export class ModelFolders {
  constructor(private readonly folders: readonly string[]) {}

  /** Every part of the model. Neither `..` nor a symbolic link may lead out of the folders. */
  async open(source: string): Promise<LocalFile[]> {
    const realFolders = await Promise.all(this.folders.map((folder) => realpath(folder).catch(() => folder)));
    const confine = (path: string, allowed: readonly string[], what: string): void => {
      if (allowed.some((folder) => isInside(path, folder))) return;
      const folders = formatList(this.folders) || "there is none";
      throw new ModelProblem(
        "SourceForbidden",
        `${what} outside the model folders (${folders}). Move it, or add its folder with --models-dir.`,
      );
    };
    const openPart = async (path: string): Promise<LocalFile> => {
      // Checked before the disk is asked, so that the answer does not tell which outside files exist.
      confine(path, [...this.folders, ...realFolders], `${path} is`);
      const target = await realpath(path).catch((error: unknown) => {
        throw unreadable(path, error);
      });
      confine(target, realFolders, `${path} links to a file`);
      return localFile(path);
    };
    return Promise.all(partsOf(resolve(source)).map(openPart));
  }

  /** For a model that `open` has accepted. */
  async projectorFor(path: string): Promise<string | undefined> {
    const names = await readdir(dirname(path)).catch(() => []);
    const visible = names.filter((name) => !name.startsWith("."));
    const name = projectorBeside(path, visible);
    return name && join(dirname(path), name);
  }

  /** Fails if a folder cannot be read, which must not be taken for its being empty. */
  async paths(): Promise<string[]> {
    return (await Promise.all(this.folders.map((folder) => findModels(folder, MAX_DEPTH)))).flat().sort();
  }

  async list(): Promise<ModelFile[]> {
    const readable = await Promise.all(this.folders.map((folder) => findModels(folder, MAX_DEPTH).catch(() => [])));
    return Promise.all(
      readable
        .flat()
        .sort()
        .map(async (path) => {
          const parts = await Promise.all(partsOf(path).map((part) => stat(part).catch(() => undefined)));
          return { path, bytes: parts.reduce((bytes, part) => bytes + (part?.size ?? 0), 0) };
        }),
    );
  }
}

/** Hidden entries are left out: they are download caches, and the `._` twins that macOS leaves on shared drives. */
async function findModels(folder: string, depth: number): Promise<string[]> {
  const entries = await readdir(folder, { withFileTypes: true }).catch((error: unknown) => {
    // A subfolder may have just gone, or be closed for good, as lost+found is.
    if (depth < MAX_DEPTH && ["ENOENT", "EACCES"].includes(String(codeOf(error)))) return [];
    throw error;
  });
  const found = entries
    .filter(({ name }) => !name.startsWith("."))
    .map(async (entry) => {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) return depth > 0 ? findModels(path, depth - 1) : [];
      return isModelFile(path) ? [path] : [];
    });
  return (await Promise.all(found)).flat();
}
