import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { PeerCertificate } from "node:tls";
import type { GpuNode } from "../api/gpu-node.ts";

/** `membership` is that of an agent outside the cluster. */
export type Identity = { role: "operator" | "gateway" } | { role: "agent"; node: string; membership?: string };

/** PEM text, in the shape of Node's TLS options. */
export interface Credentials {
  ca: string;
  cert: string;
  key: string;
}

/** The layout of a Kubernetes TLS Secret. */
export const CREDENTIAL_FILES: Record<keyof Credentials, string> = { ca: "ca.crt", cert: "tls.crt", key: "tls.key" };

/** A certificate names a role and a node, never an address. Clients ask for this name wherever they dial. */
export function nameOf(identity: Identity): string {
  if (identity.role !== "agent") return `${identity.role}.berth`;
  const { node, membership } = identity;
  return membership ? `${node}.${membership}.guest.berth` : `${node}.agent.berth`;
}

/** Who must answer at a GpuNode's address. A new invitation changes it, so the old guest's certificate is void at once. */
export const agentOf = ({ metadata, spec }: GpuNode): Identity => ({
  role: "agent",
  node: metadata.name,
  membership: spec.membership,
});

/** The caller of a connection. A guest only ever answers, so as a caller it is no one. */
export function identityOf(certificate: Pick<PeerCertificate, "subjectaltname"> | undefined): Identity | undefined {
  const name = certificate?.subjectaltname ?? "";
  if (name === "DNS:operator.berth") return { role: "operator" };
  if (name === "DNS:gateway.berth") return { role: "gateway" };
  const node = /^DNS:([a-z0-9.-]+)\.agent\.berth$/.exec(name)?.[1];
  return node === undefined ? undefined : { role: "agent", node };
}

export async function readCredentials(dir: string): Promise<Credentials> {
  const read = (part: keyof Credentials): Promise<string> => readFile(join(dir, CREDENTIAL_FILES[part]), "utf8");
  return { ca: await read("ca"), cert: await read("cert"), key: await read("key") };
}
