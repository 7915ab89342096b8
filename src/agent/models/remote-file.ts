import { z } from "zod";
import { messageOf } from "../../api/errors.ts";
import { ModelProblem } from "../../api/readiness.ts";
import { displaySource } from "../../api/source.ts";
import type { FileStart } from "../../gguf/header.ts";
import { partsOf } from "../../gguf/parts.ts";
import { discard, headerOf, type Web, type WebRequest, type WebResponse } from "./web.ts";

export const remoteFileSchema = z.object({
  url: z.string(),
  bytes: z.int(),
  digest: z.object({ kind: z.enum(["sha256", "git-blob"]), hex: z.string() }).optional(),
  /** The ETag or date that tells whether a partial download is still of this file. */
  validator: z.string().optional(),
});

export type RemoteFile = z.infer<typeof remoteFileSchema>;
export interface Resolved {
  files: RemoteFile[];
  /** The source of a projector that was found beside them. */
  projector?: string;
}
export type Access = Pick<WebRequest, "token" | "signal">;

/** The size of the whole file, of which the response may be a range. */
export function wholeSize(response: WebResponse): number | undefined {
  const size =
    response.statusCode === 206
      ? headerOf(response, "content-range")?.split("/")[1]
      : headerOf(response, "content-length");
  return /^\d+$/.test(size ?? "") ? Number(size) : undefined;
}

export function refuseWebPage(url: string, response: WebResponse): void {
  if (!headerOf(response, "content-type")?.startsWith("text/html")) return;
  discard(response);
  const advice =
    "It may be a login page; if so, give a token with spec.tokenSecretRef. Otherwise use the file's download link";
  throw new ModelProblem("DownloadFailed", `${displaySource(url)} answers with a web page, not a model. ${advice}.`);
}

/** The parts of the model at an https:// source. It asks with GET, because signed URLs are valid for one method. */
export async function resolveUrl(web: Web, source: string, access: Access): Promise<RemoteFile[]> {
  const [path = "", query = ""] = source.split(/(?=\?)(.*)/s);
  const describe = async (url: string): Promise<RemoteFile> => {
    const response = await web.fetch(url, { ...access, headers: { range: "bytes=0-0" } });
    refuseWebPage(url, response);
    discard(response);
    const bytes = wholeSize(response);
    if (bytes === undefined) {
      throw new ModelProblem(
        "DownloadFailed",
        `${displaySource(url)} does not state its size, so a download could not be checked.`,
      );
    }
    const etag = headerOf(response, "etag");
    return { url, bytes, validator: etag && !etag.startsWith("W/") ? etag : headerOf(response, "last-modified") };
  };
  return Promise.all(partsOf(path).map((part) => describe(part + query)));
}

/** Lets the header be read before anything is downloaded, even from a server that ignores ranges. */
export const remoteStart = (web: Web, { url, bytes }: RemoteFile, access: Access): FileStart => ({
  name: displaySource(url),
  bytes,
  async read(length) {
    const response = await web.fetch(url, { ...access, headers: { range: `bytes=0-${length - 1}` } });
    refuseWebPage(url, response);
    const start = Buffer.allocUnsafe(length);
    let received = 0;
    try {
      for await (const chunk of response.body as AsyncIterable<Buffer>) {
        received += chunk.copy(start, received);
        if (received === length) break;
      }
    } catch (error) {
      throw new ModelProblem("DownloadFailed", `The connection to ${displaySource(url)} was cut: ${messageOf(error)}.`);
    }
    return start.subarray(0, received);
  },
});
