import { posix } from "node:path";
import { NO_PROJECTOR, placementSpecSchema, type PlacementSpec } from "../../api/model-placement.ts";
import { fileSource, SOURCE } from "../../api/source.ts";
import { formatList } from "../../api/units.ts";
import { isProjectorFile } from "../../gguf/parts.ts";
import { brief, elementBytes, type Invocation, type PastedFiles } from "./paste/invocation.ts";

export type Sources = Pick<PlacementSpec, "source" | "projector" | "draft" | "adapters">;

export type Located = { sources: Sources; notes: string[] } | { problem: string };

/** The placement nearest to a paste. It may offload, since a paste has no field that allows it. */
export function specFor({ context, slots, keyType, valueType, mlock }: Invocation, sources?: Sources): PlacementSpec {
  const widest = Math.max(elementBytes(keyType), elementBytes(valueType));
  return {
    ...placementSpecSchema.parse({ source: "file:///unknown", cpuOffload: "Layers" }),
    ...sources,
    contextLength: context ? Math.min(Math.max(context, 16), 2 ** 24) : undefined,
    parallel: slots,
    kvCache: (["q4_0", "q8_0"] as const).find((type) => elementBytes(type) >= widest) ?? "f16",
    mlock: mlock ?? false,
  };
}

/** The sources of a paste's files, on a node whose model folders have these models. */
export function locate({ files, program }: Invocation, paths: readonly string[]): Located {
  const notes: string[] = [];
  const problems: string[] = [];
  const find = (pasted: string, otherwise?: string): string => {
    const [best, ...equals] = nearest(pasted, paths);
    if (equals.length > 0) problems.push(`${brief(pasted)} could be any of ${formatList([best ?? "", ...equals], 4)}.`);
    const path = best ?? otherwise ?? "";
    if (!SOURCE.test(fileSource(path)) || path.length > 2000)
      problems.push(`No file in the model folders has the name of ${brief(pasted)}.`);
    else if (path !== posix.normalize(pasted)) notes.push(`${brief(pasted)} is taken to be ${path}.`);
    return path;
  };

  const model = files.repo === undefined && files.model !== undefined ? find(files.model) : undefined;
  const source = model === undefined ? hubSource(files) : fileSource(model);
  if (source === undefined)
    return { problem: "The paste names no model file or Hugging Face repository that Berth can read." };
  // Projectors are not among the listed files, so one is looked for beside its model. No other file may be named so.
  const beside = (pasted: string): string | undefined =>
    model && isProjectorFile(pasted) ? posix.join(posix.dirname(model), posix.basename(pasted)) : undefined;
  // Only llama.cpp's own download brings a projector unasked.
  const unnamed = model === undefined && files.findsProjector && program !== "python" ? undefined : NO_PROJECTOR;
  const sources = {
    source,
    projector: files.projector ? fileSource(find(files.projector, beside(files.projector))) : unnamed,
    draft: files.draft && fileSource(find(files.draft)),
    adapters: files.adapters.map((adapter) => fileSource(find(adapter))),
  };
  if (sources.adapters.length > 8) problems.push("Berth sizes a model with at most 8 adapters.");
  return problems[0] === undefined ? { sources, notes } : { problem: problems[0] };
}

/** Of the files with its name, those that share most of its folders too. */
function nearest(pasted: string, paths: readonly string[]): string[] {
  const wanted = posix.normalize(pasted.replaceAll("\\", "/")).split("/").reverse();
  const scores = paths.map((path) => {
    const parts = path.split("/").reverse();
    const differs = wanted.findIndex((part, index) => part !== parts[index]);
    return differs < 0 ? wanted.length : differs;
  });
  const best = scores.reduce((most, score) => Math.max(most, score), 1);
  return paths.filter((_, index) => scores[index] === best);
}

function hubSource({ repo, repoFile }: PastedFiles): string | undefined {
  if (repo === undefined) return undefined;
  const [name = ""] = repo.split(":");
  // llama-cpp-python takes a pattern, which is nearly always a star and the quantisation.
  const quantization = /^\*[-_.]?([\w-]+)\*?(\.gguf)?$/.exec(repoFile ?? "")?.[1];
  const source = `hf://${quantization ? `${name}:${quantization}` : repoFile ? `${name}/${repoFile}` : repo}`;
  return SOURCE.test(source) && !source.includes("*") && source.length <= 2000 ? source : undefined;
}
