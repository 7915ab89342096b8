import type { KubeClient } from "../kube/client.ts";
import { LeaderElection } from "../kube/leader-election.ts";
import { watchResources } from "../kube/resources.ts";
import { serve, serveAnyone } from "../rpc/channel.ts";
import { AuthorityService, OperatorService } from "../rpc/generated/berth.ts";
import { readCredentials } from "../rpc/identity.ts";
import { Keyring } from "../rpc/keyring.ts";
import { keepCertified, unenrolledKeyring } from "../rpc/renewal.ts";
import type { Address } from "../runtime/address.ts";
import { serveHealth } from "../runtime/health.ts";
import type { Logger } from "../runtime/log.ts";
import { Metrics } from "../runtime/metrics.ts";
import { openAuthority } from "./authority.ts";
import type { Cluster } from "./cluster.ts";
import { Controller } from "./controller.ts";
import { Machines } from "./machines.ts";
import { Registrar } from "./registrar.ts";
import { authorityService, operatorService } from "./services.ts";

export interface OperatorConfig {
  kube: KubeClient;
  /** Berth's own namespace, which holds the leader lease and the certificate authority. */
  namespace: string;
  identity: string;
  /** With certificates from elsewhere, it issues none. */
  tlsDir?: string;
  certificateLifetimeMs: number;
  /** Where the models that agents offer get their placements. */
  autoPlaceNamespace?: string;
  control: Address;
  enrolment: Address;
  health: Address;
}

/** Runs until the signal aborts. If it loses the lease it fails, since a restart is the surest way to stop acting. */
export async function runOperator(config: OperatorConfig, log: Logger, signal: AbortSignal): Promise<void> {
  const { kube, namespace, autoPlaceNamespace } = config;
  const metrics = new Metrics();
  const state: { synced: boolean; leader?: Controller } = { synced: false };
  metrics.gauge("operator_leader", "1 on the operator that leads.", [], () => [
    [{}, Number(state.leader !== undefined)],
  ]);
  await serveHealth(config.health, metrics, () => state.synced);
  const trust = await establishTrust(config, log, signal);
  if (!trust) return;
  await serve(
    OperatorService,
    operatorService(() => state.leader),
    config.control,
    trust.keyring,
  );

  const [resources, machines] = [watchResources(kube, log, signal), new Machines(kube, namespace, log)];
  await Promise.all([resources.synced, machines.start(signal)]);
  state.synced = true;
  const election = new LeaderElection(kube, { namespace, name: "berth-operator" }, config.identity, log);
  const epoch = await election.acquire(signal);
  if (epoch === undefined) return;

  log.info({ epoch }, "leading");
  const cluster = { ...resources, ...trust, kube, machines, epoch, autoPlaceNamespace, links: new Map() };
  state.leader = new Controller(cluster, metrics, log);
  await election.hold(signal);
  if (!signal.aborted) throw new Error("The leader lease was lost.");
}

/** Every replica enrols pods, whether or not it leads. Undefined if the signal aborts first. */
async function establishTrust(
  { kube, namespace, tlsDir, certificateLifetimeMs, enrolment }: OperatorConfig,
  log: Logger,
  signal: AbortSignal,
): Promise<Pick<Cluster, "keyring" | "registrar"> | undefined> {
  if (tlsDir) return { keyring: new Keyring(await readCredentials(tlsDir)) };
  const authority = await openAuthority(kube, namespace, log, signal);
  if (!authority) return undefined;
  const registrar = new Registrar(kube, namespace, authority, certificateLifetimeMs, log);
  const keyring = await unenrolledKeyring(authority.cert);
  void keepCertified(keyring, registrar.issueToOperator, log, signal);
  await keyring.changes.until(() => keyring.isValid, Infinity, signal);
  await serveAnyone(AuthorityService, authorityService(registrar), enrolment, keyring);
  return { keyring, registrar };
}
