import { MODEL_PLACEMENTS, type ModelPlacement } from "../../api/model-placement.ts";
import { toObjectName } from "../../api/names.ts";
import { GROUP } from "../../api/resource.ts";
import { fileSource, localPathOf } from "../../api/source.ts";
import { stemOf } from "../../gguf/parts.ts";
import type { KubeClient } from "../../kube/client.ts";

const FOUND_IN_FOLDER = `${GROUP}/found-in-folder`;
const NAMESPACE = "default";

export interface FolderChanges {
  create: { name: string; source: string; alias: string }[];
  remove: string[];
}

/** A placement for each file that has none. One that Berth made goes with its file, unless someone has edited it. */
export function planFolderChanges(paths: readonly string[], existing: readonly ModelPlacement[]): FolderChanges {
  const pathOf = ({ spec }: ModelPlacement): string | undefined => localPathOf(spec.source);
  const files = new Set<string | undefined>(paths);
  const isOrphan = (placement: ModelPlacement): boolean =>
    placement.metadata.labels?.[FOUND_IN_FOLDER] === "true" &&
    placement.metadata.generation === 1 &&
    !files.has(pathOf(placement));
  const staying = existing.filter((placement) => !isOrphan(placement));
  const [placed, taken] = [new Set(staying.map(pathOf)), new Set(staying.map(({ metadata }) => metadata.name))];

  const unplaced = paths.filter((path) => !placed.has(path));
  // A file whose own name is valid gets that name, or its alias would lead to another model.
  const isValid = (path: string): boolean => toObjectName(stemOf(path)) === stemOf(path);
  const create = [...unplaced.filter(isValid), ...unplaced.filter((path) => !isValid(path))].map((path) => {
    const alias = stemOf(path).slice(0, 253);
    let name = toObjectName(alias);
    for (let count = 2; taken.has(name); count++) name = `${toObjectName(alias)}-${count}`;
    taken.add(name);
    return { name, source: fileSource(path), alias };
  });
  return { create, remove: existing.filter(isOrphan).map(({ metadata }) => metadata.name) };
}

export async function placeFolderModels(kube: KubeClient, paths: readonly string[]): Promise<void> {
  const { create, remove } = planFolderChanges(paths, (await kube.list(MODEL_PLACEMENTS, NAMESPACE)).items);
  for (const name of remove) await kube.delete(MODEL_PLACEMENTS, { namespace: NAMESPACE, name });
  for (const { name, source, alias } of create) {
    await kube.create(
      MODEL_PLACEMENTS,
      { metadata: { name, labels: { [FOUND_IN_FOLDER]: "true" } }, spec: { source, aliases: [alias] } },
      NAMESPACE,
    );
  }
}
