export type Source =
  | { scheme: "file"; path: string }
  | { scheme: "https"; url: string }
  | { scheme: "hf"; repo: string; file?: string; quantization?: string };

// The API server checks this pattern too, and its `.` and `\s` are not JavaScript's.
const TEXT = String.raw`[^\x00-\x1f\x7f]+`;
export const SOURCE = new RegExp(
  String.raw`^(file:///${TEXT}|https://[\w.:\[\]-]+/${TEXT}|hf://[\w.-]+/[\w.-]+(:[\w.-]+|/${TEXT})?)$`,
);
export const SOURCE_HINT =
  "hf://OWNER/REPO[:QUANT], hf://OWNER/REPO/FILE, https://HOST/PATH (with no user name in it) or file:///PATH";

export function parseSource(source: string): Source {
  if (!SOURCE.test(source)) throw new Error(`The source must be ${SOURCE_HINT}.`);
  if (source.startsWith("https://")) return { scheme: "https", url: source };
  if (source.startsWith("file://")) return { scheme: "file", path: decodePath(source.slice("file://".length)) };
  const [, repo = "", quantization, file] = /^hf:\/\/([^/]+\/[^/:]+)(?::(.+)|\/(.+))?$/s.exec(source) ?? [];
  return { scheme: "hf", repo, quantization, file: file && decodePath(file) };
}

export const isLocal = (source: string): boolean => source.startsWith("file://");

/** The path that a `file://` source names, and undefined for any other. */
export function localPathOf(source: string): string | undefined {
  const parsed = parseSource(source);
  return parsed.scheme === "file" ? parsed.path : undefined;
}

export const fileSource = (path: string): string => `file://${path.replaceAll("%", "%25")}`;

/** A source as it may be shown: the query of a signed URL is a credential. */
export const displaySource = (source: string): string =>
  source.startsWith("https://") ? source.replace(/\?.*/, "") : source;

/** People write paths both as they are and percent-encoded, so a `%` that starts no escape stands for itself. */
function decodePath(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    return path;
  }
}
