import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { PeerCertificate } from "node:tls";

export type Identity = { role: "operator" | "gateway" } | { role: "agent"; node: string; isGuest?: boolean };

/** The organisational unit in the certificate of an agent outside the cluster. */
export const GUEST_UNIT = "guest";

/** PEM text, in the shape of Node's TLS options. */
export interface Credentials {
  ca: string;
  cert: string;
  key: string;
}

/** The layout of a Kubernetes TLS Secret. */
export const CREDENTIAL_FILES: Record<keyof Credentials, string> = { ca: "ca.crt", cert: "tls.crt", key: "tls.key" };

/** A certificate names a role and a node, never an address. Clients ask for this name wherever they dial. */
export const nameOf = (identity: Identity): string =>
  identity.role === "agent" ? `${identity.node}.agent.berth` : `${identity.role}.berth`;

export function identityOf(
  certificate: Partial<Pick<PeerCertificate, "subjectaltname" | "subject">> | undefined,
): Identity | undefined {
  const name = certificate?.subjectaltname ?? "";
  if (name === "DNS:operator.berth") return { role: "operator" };
  if (name === "DNS:gateway.berth") return { role: "gateway" };
  const node = /^DNS:([a-z0-9.-]+)\.agent\.berth$/.exec(name)?.[1];
  return node === undefined ? undefined : { role: "agent", node, isGuest: certificate?.subject?.OU === GUEST_UNIT };
}

export async function readCredentials(dir: string): Promise<Credentials> {
  const read = (part: keyof Credentials): Promise<string> => readFile(join(dir, CREDENTIAL_FILES[part]), "utf8");
  return { ca: await read("ca"), cert: await read("cert"), key: await read("key") };
}
