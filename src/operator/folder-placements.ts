import { MODEL_PLACEMENTS, type ModelPlacement } from "../api/model-placement.ts";
import { toObjectName } from "../api/names.ts";
import { GROUP, namespaceOf } from "../api/resource.ts";
import { fileSource, localPathOf, SOURCE } from "../api/source.ts";
import { stemOf } from "../gguf/parts.ts";
import { ignoreStatus, type KubeClient } from "../kube/client.ts";
import type { Cluster } from "./cluster.ts";

const FOUND_IN_FOLDER = `${GROUP}/found-in-folder`;
const MAX_OFFERED = 1000;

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

  const unplaced = paths.filter((path) => !placed.has(path) && SOURCE.test(fileSource(path)));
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

export async function applyFolderChanges(
  kube: KubeClient,
  namespace: string,
  { create, remove }: FolderChanges,
): Promise<void> {
  for (const name of remove) await kube.delete(MODEL_PLACEMENTS, { namespace, name });
  for (const { name, source, alias } of create) {
    const draft = { metadata: { name, labels: { [FOUND_IN_FOLDER]: "true" } }, spec: { source, aliases: [alias] } };
    // The plan may have been made before the cache showed the last one's work.
    await kube.create(MODEL_PLACEMENTS, draft, namespace).catch(ignoreStatus(409));
  }
}

/** Places the files that the cluster's own agents offer. A guest's offer counts for nothing. */
export async function reconcileOffers(
  namespace: string,
  { kube, nodes, links, placements }: Cluster,
): Promise<undefined> {
  const offers = nodes
    .list()
    .filter(({ spec }) => spec.membership === undefined)
    .map(({ metadata }) => links.get(metadata.name)?.report?.offer?.paths.slice(0, MAX_OFFERED));
  const paths = [...new Set(offers.flatMap((offer) => offer ?? []))].sort();
  const changes = planFolderChanges(
    paths,
    placements.list().filter((placement) => namespaceOf(placement) === namespace),
  );
  // A file is gone only if every node has looked and none has it.
  const haveAllLooked = offers.length > 0 && !offers.includes(undefined);
  await applyFolderChanges(kube, namespace, haveAllLooked ? changes : { ...changes, remove: [] });
}
