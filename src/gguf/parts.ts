import { orderBy } from "../api/collections.ts";

const PART = /-(\d{5})-of-(\d{5})(\.gguf)$/i;
const MAX_PARTS = 999;

/** Every part of the model that this path is a part of, first to last. */
export function partsOf(path: string): string[] {
  const count = Number(PART.exec(path)?.[2] ?? 0);
  if (count < 1 || count > MAX_PARTS) return [path];
  return Array.from({ length: count }, (_, index) =>
    path.replace(PART, `-${String(index + 1).padStart(5, "0")}-of-$2$3`),
  );
}

/** Whether the path is one to give the engine: neither a later part nor a vision projector. */
export const isModelFile = (path: string): boolean =>
  /\.gguf$/i.test(path) && !/mmproj[^/]*$/i.test(path) && partsOf(path)[0] === path;

/** The file's name without folders, part numbers or extension. */
export const stemOf = (path: string): string =>
  path
    .slice(path.lastIndexOf("/") + 1)
    .replace(PART, "")
    .replace(/\.gguf$/i, "");

const QUANTIZATION = /(^|[-_.])(ud-)?([it]?q\d\w*|b?fp?\d\d|mxfp4\w*)(?=$|[-.])/g;

/** What the files of one model have in common, whatever their quantisation. */
const baseName = (path: string): string =>
  stemOf(path)
    .toLowerCase()
    .replace(QUANTIZATION, "")
    .replace(/mmproj(-model)?|[^a-z0-9]/g, "");

export const isProjectorFile = (path: string): boolean => /mmproj[^/]*\.gguf$/i.test(path);

/** The projector among a model's neighbours: one named after it, or a nameless one if it has no other model to go with. */
export function projectorBeside(model: string, neighbours: readonly string[]): string | undefined {
  const projectors = neighbours.filter(isProjectorFile);
  if (projectors.length === 0) return undefined;
  const name = baseName(model);
  const models = neighbours.filter((path) => isModelFile(path) && !/imatrix(_\w+)?$/i.test(stemOf(path)));
  const isAlone = models.every((other) => baseName(other) === name);
  return projectors
    .filter((path) => baseName(path) === name || (isAlone && name.includes(baseName(path))))
    .sort(
      orderBy(
        (path) => baseName(path) !== name,
        // Half precision loses nothing, and runs on every backend.
        (path) => !/(?<!b)f16/i.test(stemOf(path)),
        (path) => path,
      ),
    )[0];
}
