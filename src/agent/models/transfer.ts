import { createHash, type Hash } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { rename, rm, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { pipeline } from "node:stream/promises";
import { codeOf, messageOf } from "../../api/errors.ts";
import { ModelProblem } from "../../api/readiness.ts";
import { displaySource } from "../../api/source.ts";
import { formatBytes, MiB } from "../../api/units.ts";
import { ignoreMissing } from "../../runtime/stored.ts";
import { diskSpace } from "../disk.ts";
import { refuseWebPage, wholeSize, type Access, type RemoteFile } from "./remote-file.ts";
import { discard, headerOf, type Web } from "./web.ts";

export const partialPath = (path: string): string => `${path}.partial`;

export const sizeOf = async (path: string): Promise<number | undefined> =>
  (await stat(path).catch(ignoreMissing))?.size;

/** Downloads one file, going on from where an earlier try stopped. It appears at `path` only whole and checked. */
export async function transfer(
  web: Web,
  file: RemoteFile,
  path: string,
  access: Access,
  onProgress: (bytes: number) => void,
): Promise<void> {
  const partial = partialPath(path);
  const name = displaySource(file.url);
  const stored = (await sizeOf(partial)) ?? 0;
  let received = stored > file.bytes ? 0 : stored;
  let hash = startHash(file);
  const diskFull = (detail: string): ModelProblem =>
    new ModelProblem(
      "DownloadFailed",
      `The disk of ${dirname(path)} is full: ${name} needs ${formatBytes(file.bytes - received)} more${detail}.`,
    );

  const { freeBytes } = await diskSpace(dirname(path));
  if (freeBytes < file.bytes - received) throw diskFull(`, and ${formatBytes(freeBytes)} is free`);
  onProgress(received);
  if (received > 0 && file.digest) {
    for await (const chunk of createReadStream(partial, { highWaterMark: MiB, signal: access.signal }))
      hash?.update(chunk as Buffer);
  }

  if (received < file.bytes) {
    const resume = { range: `bytes=${received}-`, ...(file.validator && { "if-range": file.validator }) };
    const response = await web.fetch(file.url, { ...access, headers: received > 0 ? resume : {} });
    refuseWebPage(file.url, response);
    // 200 means that the server ignored the range, and is sending all of it.
    if (response.statusCode !== 206) [received, hash] = [0, startHash(file)];
    const startsRight =
      response.statusCode !== 206 || headerOf(response, "content-range")?.startsWith(`bytes ${received}-`);
    if (!startsRight || (wholeSize(response) ?? file.bytes) !== file.bytes) {
      discard(response);
      throw new ModelProblem("DownloadFailed", `${name} answered with another size or range than was asked for.`);
    }
    const count = async function* (chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
      for await (const chunk of chunks) {
        if (received + chunk.length > file.bytes) throw new Error("the server sent more than it announced");
        hash?.update(chunk);
        onProgress((received += chunk.length));
        yield chunk;
      }
    };
    const output = createWriteStream(partial, {
      flags: received > 0 ? "a" : "w",
      mode: 0o600,
      highWaterMark: MiB,
      flush: true,
    });
    try {
      await pipeline(response.body, count, output);
      if (received < file.bytes) throw new Error("the server closed the connection");
    } catch (error) {
      if (codeOf(error) === "ENOSPC" || codeOf(error) === "EDQUOT") throw diskFull("");
      const progress = `${formatBytes(received)} of ${formatBytes(file.bytes)}`;
      throw new ModelProblem(
        "DownloadFailed",
        `The download of ${name} was cut at ${progress}: ${messageOf(error)}. It will resume.`,
      );
    }
  }

  const actual = hash?.digest("hex");
  if (actual !== file.digest?.hex) {
    await rm(partial);
    throw new WrongHash(
      `${name} has the hash ${actual ?? ""}, and ${file.digest?.hex ?? ""} was expected. It was discarded.`,
    );
  }
  await rename(partial, path);
}

export class WrongHash extends ModelProblem {
  constructor(message: string) {
    super("InvalidModel", message);
  }
}

function startHash({ digest, bytes }: RemoteFile): Hash | undefined {
  if (!digest) return undefined;
  return digest.kind === "sha256" ? createHash("sha256") : createHash("sha1").update(`blob ${bytes}\0`);
}
