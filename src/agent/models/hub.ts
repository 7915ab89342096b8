import { z } from "zod";
import { orderBy } from "../../api/collections.ts";
import { ModelProblem } from "../../api/readiness.ts";
import type { Source } from "../../api/source.ts";
import { formatList } from "../../api/units.ts";
import { isModelFile, partsOf, projectorBeside, stemOf } from "../../gguf/parts.ts";
import type { Access, RemoteFile, Resolved } from "./remote-file.ts";
import { discard, headerOf, type Web } from "./web.ts";

type HubSource = Extract<Source, { scheme: "hf" }>;

const DEFAULT_QUANTIZATION = "Q4_K_M";
const MAX_PAGES = 50;
const pageSchema = z.array(z.object({ type: z.string(), path: z.string() }));

/** The parts of the model at an hf:// source, all from one commit, and the source of a projector that goes with it. */
export async function resolveHub(web: Web, source: HubSource, access: Access): Promise<Resolved> {
  const base = web.hub.href.replace(/\/$/, "");
  const segments = `${source.repo}/${source.file ?? ""}`.split("/");
  if (segments.some((segment) => /^\.+$/.test(segment)))
    throw new ModelProblem("SourceNotFound", "An hf:// source cannot contain . or .. as a name.");
  const listing = await listFiles(web, `${base}/api/models/${source.repo}/tree/main?recursive=true`, access);
  const chosen = source.file ?? chooseFile(listing, source);
  const projector = isModelFile(chosen) ? projectorBeside(chosen, listing) : undefined;

  const files: RemoteFile[] = [];
  let revision = "main";
  for (const path of partsOf(chosen)) {
    const urlAt = (commit: string): string =>
      `${base}/${source.repo}/resolve/${commit}/${path.split("/").map(encodeURIComponent).join("/")}`;
    // The facts are on the redirect itself, not on what it leads to.
    const response = await web.fetch(urlAt(revision), { ...access, method: "HEAD", stayOnOrigin: true });
    discard(response);
    const fact = (linked: string, plain: string): string =>
      headerOf(response, linked) ?? headerOf(response, plain) ?? "";
    const [bytes, hex] = [
      Number(fact("x-linked-size", "content-length")),
      fact("x-linked-etag", "etag").replace(/^W\/|"/g, ""),
    ];
    revision = headerOf(response, "x-repo-commit") ?? "";
    if (!/^\w+$/.test(revision) || !Number.isSafeInteger(bytes) || !/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(hex)) {
      throw new ModelProblem(
        "DownloadFailed",
        `${web.hub.host} gave no commit, size and hash for ${path}. A proxy or login page may be in the way.`,
      );
    }
    files.push({ url: urlAt(revision), bytes, digest: { kind: hex.length === 64 ? "sha256" : "git-blob", hex } });
  }
  return { files, projector: projector && `hf://${source.repo}/${projector.replaceAll("%", "%25")}` };
}

async function listFiles(web: Web, firstPage: string, access: Access): Promise<string[]> {
  const paths: string[] = [];
  let url: string | undefined = firstPage;
  for (let pages = 0; url && pages < MAX_PAGES; pages++) {
    const token: string | undefined = new URL(url).origin === web.hub.origin ? access.token : undefined;
    const response = await web.fetch(url, { ...access, token });
    const page = pageSchema.safeParse(await response.body.json().catch(() => undefined));
    if (!page.success)
      throw new ModelProblem(
        "DownloadFailed",
        `${web.hub.host} gave no list of files. A proxy or login page may be in the way.`,
      );
    paths.push(...page.data.filter(({ type }) => type === "file").map(({ path }) => path));
    url = /<([^>]+)>;\s*rel="next"/.exec(headerOf(response, "link") ?? "")?.[1];
  }
  return paths;
}

/** A quantisation matches a whole word of the file's name, so that F16 is not BF16, nor Q4_K Q4_K_M. */
export function chooseFile(paths: readonly string[], { repo, quantization }: HubSource): string {
  const models = paths.filter(isModelFile);
  const wanted = (quantization ?? DEFAULT_QUANTIZATION).toLowerCase();
  const word = new RegExp(`(^|[-_.])${wanted.replaceAll(".", "\\.")}($|[-.])`);
  const matches = models.filter((path) => word.test(stemOf(path).toLowerCase()));
  const [best] =
    matches.length === 0 && !quantization && models.length === 1
      ? models
      : matches.sort(orderBy((path) => path.length));
  if (best) return best;
  throw new ModelProblem(
    "SourceNotFound",
    models.length === 0
      ? `${repo} has no GGUF model. Look for a conversion of it, whose name usually ends in -GGUF.`
      : `${repo} has no ${wanted.toUpperCase()} file. It has ${formatList(models.map(stemOf), 30)}.`,
  );
}
