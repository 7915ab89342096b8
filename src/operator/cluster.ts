import { isDeepStrictEqual } from "node:util";
import type { Kind, KubeObject } from "../api/resource.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Resources } from "../kube/resources.ts";
import type { Keyring } from "../rpc/keyring.ts";
import type { AgentLink } from "./agent-link.ts";
import type { Machines } from "./machines.ts";
import type { Registrar } from "./registrar.ts";

/** All that the leader knows. Reconcilers read it afresh each time. */
export interface Cluster extends Resources {
  kube: KubeClient;
  machines: Machines;
  keyring: Keyring;
  /** Absent if the certificates come from elsewhere. */
  registrar?: Registrar;
  epoch: number;
  autoPlaceNamespace?: string;
  /** By node name. */
  links: Map<string, AgentLink>;
}

/** What pure code may know of a link. */
export type LinkView = Pick<AgentLink, "state" | "hasJustReturned" | "report" | "modelReport">;

/** Writes a status only if it differs, so that at rest nothing is written. */
export async function updateStatus<T extends KubeObject & { status?: object }>(
  { kube }: Cluster,
  kind: Kind<T>,
  object: T,
  status: NonNullable<T["status"]>,
): Promise<void> {
  // The round trip drops undefined fields, as the API server would.
  if (!isDeepStrictEqual(JSON.parse(JSON.stringify(status)), object.status))
    await kube.writeStatus(kind, object, status);
}
