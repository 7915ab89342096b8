import { API_KEYS } from "../api/api-key.ts";
import type { KubeClient } from "../kube/client.ts";
import { watchResources } from "../kube/resources.ts";
import { WatchCache } from "../kube/watch-cache.ts";
import { readCredentials } from "../rpc/identity.ts";
import { Keyring } from "../rpc/keyring.ts";
import { issueToPod, readAuthority, type PodEnrolment } from "../rpc/pod-enrolment.ts";
import { keepCertified, unenrolledKeyring } from "../rpc/renewal.ts";
import type { Address } from "../runtime/address.ts";
import { serveHealth } from "../runtime/health.ts";
import type { Logger } from "../runtime/log.ts";
import { Metrics } from "../runtime/metrics.ts";
import { pause, untilAborted } from "../runtime/time.ts";
import { buildGateway } from "./app.ts";
import { Authenticator } from "./auth/authenticator.ts";
import { createServices } from "./services/services.ts";

export interface GatewayConfig {
  version: string;
  kube: KubeClient;
  identity: { tlsDir: string } | PodEnrolment;
  address: Address;
  /** A second port for probes and Prometheus, which needs no token and is outside the limit on connections. */
  health?: Address;
  /** Where a bare model name is looked up after the caller's own namespace. */
  sharedNamespaces: string[];
  allowedOrigins: string[];
  keepAliveMs: number;
  maxConnections: number;
  maxBodyMemory: number;
  shutdownGraceMs: number;
}

/** Runs until the signal aborts and the answers in progress have ended. */
export async function runGateway(config: GatewayConfig, log: Logger, signal: AbortSignal): Promise<void> {
  const { kube, identity, sharedNamespaces } = config;
  const keyring =
    "tlsDir" in identity
      ? new Keyring(await readCredentials(identity.tlsDir))
      : await unenrolledKeyring(await readAuthority(identity));
  // The watches outlast the signal: a request that is still waiting needs to see its model come back.
  const forEver = new AbortController().signal;
  const [resources, keys] = [watchResources(kube, log, forEver), new WatchCache(kube, API_KEYS, log)];
  void keys.start(forEver);
  const caches = [resources.placements, resources.nodes, resources.tasks, keys];
  const [metrics, isReady] = [new Metrics(), (): boolean => keyring.isValid && caches.every(({ synced }) => synced)];
  const app = buildGateway({
    ...config,
    services: createServices(kube, resources, keyring, sharedNamespaces),
    authenticator: new Authenticator(kube, keys),
    metrics,
    log,
    isReady,
  });
  await app.listen(config.address);
  if (config.health) await serveHealth(config.health, metrics, isReady);
  await ("tlsDir" in identity ? untilAborted(signal) : keepCertified(keyring, issueToPod(identity), log, signal));

  // A connection that was busy when the server closed would otherwise stay open once its answer has ended.
  setInterval(() => app.server.closeIdleConnections(), 50);
  await Promise.race([app.close(), pause(config.shutdownGraceMs)]);
}
