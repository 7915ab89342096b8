import { groupBy, orderBy } from "./collections.ts";
import type { ModelPlacement } from "./model-placement.ts";
import { keyOf, namespaceOf, seniorityOf } from "./resource.ts";

/** For each namespace, the model that each name or alias stands for. */
export type NameIndex = Map<string, Map<string, ModelPlacement>>;

/** Within a namespace names beat aliases, and then the older placement wins. */
export function indexNames(placements: Iterable<ModelPlacement>): NameIndex {
  const index: NameIndex = new Map();
  for (const [namespace, members] of groupBy(placements, namespaceOf)) {
    const owners = new Map(members.map((placement) => [placement.metadata.name, placement]));
    for (const placement of members.toSorted(orderBy(seniorityOf))) {
      for (const alias of placement.spec.aliases ?? []) if (!owners.has(alias)) owners.set(alias, placement);
    }
    index.set(namespace, owners);
  }
  return index;
}

/** `namespace/name` always finds its model. Any other name is looked up in the given namespaces, in order. */
export function resolveName(index: NameIndex, name: string, namespaces: readonly string[]): ModelPlacement | undefined {
  const [namespace = "", bareName = ""] = name.split("/");
  const qualified = index.get(namespace)?.get(bareName);
  if (qualified && keyOf(qualified.metadata) === name) return qualified;
  return namespaces.map((candidate) => index.get(candidate)?.get(name)).find((found) => found !== undefined);
}

/** The aliases of a placement that lead to another. */
export function lostAliases(index: NameIndex, placement: ModelPlacement): { alias: string; owner: string }[] {
  return (placement.spec.aliases ?? []).flatMap((alias) => {
    const owner = resolveName(index, alias, [namespaceOf(placement)]);
    return owner && owner.metadata.uid !== placement.metadata.uid ? [{ alias, owner: keyOf(owner.metadata) }] : [];
  });
}

/** How messages about the model `reader` may name the model `other`. Both are `namespace/name`. */
export const nameAsSeenBy = (reader: string, other: string): string =>
  other.startsWith(reader.slice(0, reader.indexOf("/") + 1)) ? other : "a model of another namespace";

/** A valid Kubernetes name made from any text. */
export function toObjectName(text: string): string {
  const name = text
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .slice(0, 200)
    .replace(/[^a-z0-9]+/g, (gap) => (gap === "." ? "." : "-"))
    .replace(/^[-.]|[-.]$/g, "");
  return name || "model";
}
