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
