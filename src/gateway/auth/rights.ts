import { orderBy } from "../../api/collections.ts";
import { BerthError } from "../../api/errors.ts";
import { GROUP, keyOf, type Kind, type KubeObject, type ObjectRef } from "../../api/resource.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Caller } from "./authenticator.ts";
import { DecisionCache, type Reuse } from "./decision-cache.ts";

export type Verb = "use" | "get" | "list" | "create" | "update" | "patch" | "delete";

const ACCESS_REVIEWS: Kind<{ status: { allowed: boolean } }> = {
  apiVersion: "authorization.k8s.io/v1",
  kind: "SubjectAccessReview",
  plural: "subjectaccessreviews",
};

/** Changes are never made on the strength of a cached decision. */
const CHANGING: readonly Verb[] = ["create", "update", "patch", "delete"];

/** Checks each call against the caller's own RBAC, so that the gateway is no way round it. */
export class Rights {
  private readonly cache = new DecisionCache<boolean>();

  constructor(private readonly kube: KubeClient) {}

  allows(
    caller: Caller,
    verb: Verb,
    kind: Kind<unknown>,
    { namespace, name }: Partial<ObjectRef>,
    reuse: Reuse = "yes",
  ): Promise<boolean> {
    const resourceAttributes = { group: GROUP, resource: kind.plural, verb, namespace, name };
    const ask = async (): Promise<boolean> => {
      const { username: user, ...identity } = caller.user;
      return (await this.kube.create(ACCESS_REVIEWS, { spec: { user, ...identity, resourceAttributes } })).status
        .allowed;
    };
    return this.cache.get(
      [caller.id, verb, kind.plural, namespace, name].join("/"),
      ask,
      CHANGING.includes(verb) ? "neither" : reuse,
    );
  }

  async require(caller: Caller, verb: Verb, kind: Kind<unknown>, ref: Partial<ObjectRef> = {}): Promise<void> {
    if (await this.allowsObject(caller, verb, kind, ref)) return;
    const object = ref.name
      ? `${kind.kind} ${keyOf({ ...ref, name: ref.name })}`
      : kind.plural + (ref.namespace ? ` in ${ref.namespace}` : "");
    throw new BerthError(
      "forbidden",
      `${caller.user.username} may not ${verb} ${object}. Grant the verb "${verb}" on ${kind.plural}.${GROUP} with RBAC.`,
    );
  }

  /** The objects on which the caller has any of the verbs, by name. */
  async filter<T extends KubeObject>(
    caller: Caller,
    verbs: readonly Verb[],
    kind: Kind<T>,
    objects: readonly T[],
  ): Promise<T[]> {
    const permitted = async ({ metadata }: T): Promise<boolean> => {
      for (const verb of verbs) if (await this.allowsObject(caller, verb, kind, metadata)) return true;
      return false;
    };
    const verdicts = await Promise.all(objects.map(permitted));
    return objects.filter((_object, index) => verdicts[index]).sort(orderBy(({ metadata }) => keyOf(metadata)));
  }

  /** Asks about the widest scope first: one cached "yes" then covers every object in it, during an outage too. */
  async allowsObject(caller: Caller, verb: Verb, kind: Kind<unknown>, ref: Partial<ObjectRef>): Promise<boolean> {
    const widerScopes = CHANGING.includes(verb) ? [] : [{}, { namespace: ref.namespace }];
    // A stale "no" does no harm here, since the object itself is asked about next.
    for (const scope of widerScopes) if (await this.allows(caller, verb, kind, scope, "both")) return true;
    return this.allows(caller, verb, kind, ref);
  }
}
