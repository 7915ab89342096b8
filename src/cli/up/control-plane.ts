import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { stringify } from "yaml";
import { CREDENTIAL_FILES } from "../../rpc/identity.ts";
import { writeAtomically } from "../../runtime/stored.ts";
import { LOOPBACK } from "../../runtime/ports.ts";
import { writeCredentials, type UpState } from "./state.ts";
import type { Part } from "./supervisor.ts";

export type User = keyof UpState["tokens"];

export const userName = (user: User): string => `berth-${user}`;

/** The administrator's is the one that people use. */
export const kubeconfigPath = (stateDir: string, user: User): string =>
  user === "admin" ? join(stateDir, "kubeconfig") : join(stateDir, "kube", `${user}.kubeconfig`);

/** Sockets in a private folder, because etcd on a loopback port would be open to every user of the machine. */
const ETCD_CLIENT = "unix://etcd-client:0";
const ETCD_PEER = "unix://etcd-peer:0";

/** Writes what etcd and kube-apiserver need, and says how to run them. */
export async function prepareControlPlane(
  stateDir: string,
  state: UpState,
  programs: { etcd: string; apiServer: string },
): Promise<Part[]> {
  const cwd = join(stateDir, "kube");
  await mkdir(cwd, { recursive: true, mode: 0o700 });
  const sockets = [ETCD_CLIENT, ETCD_PEER].map((url) => join(cwd, url.replace("unix://", "")));
  const tls = await writeCredentials(stateDir, state, LOOPBACK);
  const users = Object.keys(state.tokens) as User[];
  const tokenRows = users.map((user) =>
    [state.tokens[user], userName(user), user, ...(user === "admin" ? ["system:masters"] : [])].join(),
  );
  await writeAtomically(join(cwd, "tokens.csv"), `${tokenRows.join("\n")}\n`);
  await writeAtomically(join(cwd, "service-accounts.key"), state.serviceAccountKey);
  await Promise.all(users.map((user) => writeAtomically(kubeconfigPath(stateDir, user), kubeconfig(state, user))));

  const etcdFlags = {
    "data-dir": "etcd",
    "listen-client-urls": ETCD_CLIENT,
    "advertise-client-urls": ETCD_CLIENT,
    "listen-peer-urls": ETCD_PEER,
    "initial-advertise-peer-urls": ETCD_PEER,
    "initial-cluster": `default=${ETCD_PEER}`,
    "log-level": "error",
  };
  const apiServerFlags = {
    "etcd-servers": ETCD_CLIENT,
    "bind-address": LOOPBACK,
    // There are no pods to reach it, and it would otherwise need a default route to find an address for them.
    "advertise-address": LOOPBACK,
    "endpoint-reconciler-type": "none",
    "secure-port": state.apiServerPort,
    "tls-cert-file": join(tls, CREDENTIAL_FILES.cert),
    "tls-private-key-file": join(tls, CREDENTIAL_FILES.key),
    "cert-dir": ".",
    "token-auth-file": "tokens.csv",
    "anonymous-auth": false,
    "authorization-mode": "RBAC",
    "service-account-issuer": "https://kubernetes.default.svc",
    "service-account-key-file": "service-accounts.key",
    "service-account-signing-key-file": "service-accounts.key",
    "service-cluster-ip-range": "10.96.0.0/24",
    profiling: false,
  };
  return [
    { name: "etcd", command: [programs.etcd, ...toFlags(etcdFlags)], cwd, sockets, graceMs: 2000 },
    { name: "kube-apiserver", command: [programs.apiServer, ...toFlags(apiServerFlags)], cwd, graceMs: 0 },
  ];
}

export const toFlags = (flags: Record<string, string | number | boolean | undefined>): string[] =>
  Object.entries(flags).flatMap(([name, value]) => (value === undefined ? [] : [`--${name}=${String(value)}`]));

function kubeconfig({ authority, tokens, apiServerPort }: UpState, user: User): string {
  const cluster = {
    server: `https://${LOOPBACK}:${apiServerPort}`,
    "certificate-authority-data": Buffer.from(authority.cert).toString("base64"),
  };
  return stringify({
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "berth", cluster }],
    users: [{ name: userName(user), user: { token: tokens[user] } }],
    contexts: [{ name: "berth", context: { cluster: "berth", user: userName(user), namespace: "default" } }],
    "current-context": "berth",
  });
}
