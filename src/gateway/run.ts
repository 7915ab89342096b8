import type { KubeClient } from "../kube/client.ts";
import { watchResources } from "../kube/resources.ts";
import type { Credentials } from "../rpc/identity.ts";
import type { Address } from "../runtime/address.ts";
import type { Logger } from "../runtime/log.ts";
import { Metrics } from "../runtime/metrics.ts";
import { pause, untilAborted } from "../runtime/time.ts";
import { buildGateway } from "./app.ts";
import { Authenticator } from "./auth/authenticator.ts";
import { createServices } from "./services/services.ts";

export interface GatewayConfig {
  version: string;
  kube: KubeClient;
  credentials: Credentials;
  address: Address;
  /** Where a bare model name is looked up after the caller's own namespace. */
  sharedNamespaces: string[];
  allowedOrigins: string[];
  keepAliveMs: number;
}

/** How long answers in progress may go on after the signal. */
const SHUTDOWN_GRACE_MS = 25_000;

/** Runs until the signal aborts and the answers in progress have ended. */
export async function runGateway(config: GatewayConfig, log: Logger, signal: AbortSignal): Promise<void> {
  const { kube, credentials, sharedNamespaces } = config;
  const resources = watchResources(kube, log, signal);
  const app = buildGateway({
    ...config,
    services: createServices(kube, resources, credentials, sharedNamespaces),
    authenticator: new Authenticator(kube),
    metrics: new Metrics(),
    log,
    isReady: () => resources.placements.synced && resources.nodes.synced && resources.tasks.synced,
  });
  await app.listen(config.address);
  await untilAborted(signal);
  // A connection that was busy when the server closed would otherwise stay open once its answer has ended.
  setInterval(() => app.server.closeIdleConnections(), 50);
  await Promise.race([app.close(), pause(SHUTDOWN_GRACE_MS)]);
}
