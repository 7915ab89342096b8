import { status } from "@grpc/grpc-js";
import { messageOf } from "../api/errors.ts";
import type { KubeClient } from "../kube/client.ts";
import { LeaderElection } from "../kube/leader-election.ts";
import { watchResources } from "../kube/resources.ts";
import { onlyFor, peerOf, serve } from "../rpc/channel.ts";
import { OperatorService, type OperatorServer } from "../rpc/generated/berth.ts";
import type { Credentials } from "../rpc/identity.ts";
import type { Address } from "../runtime/address.ts";
import { serveHealth } from "../runtime/health.ts";
import type { Logger } from "../runtime/log.ts";
import { Metrics } from "../runtime/metrics.ts";
import { Controller } from "./controller.ts";

export interface OperatorConfig {
  kube: KubeClient;
  /** Berth's own namespace, which holds the leader lease. */
  namespace: string;
  identity: string;
  credentials: Credentials;
  control: Address;
  health: Address;
}

/** Runs until the signal aborts. If it loses the lease it fails, since a restart is the surest way to stop acting. */
export async function runOperator(config: OperatorConfig, log: Logger, signal: AbortSignal): Promise<void> {
  const { kube, credentials } = config;
  const metrics = new Metrics();
  const state: { synced: boolean; leader?: Controller } = { synced: false };
  metrics.gauge("operator_leader", "1 on the operator that leads.", [], () => [
    [{}, Number(state.leader !== undefined)],
  ]);
  await serveHealth(config.health, metrics, () => state.synced);
  await serve(
    OperatorService,
    operatorService(() => state.leader),
    config.control,
    credentials,
  );

  const resources = watchResources(kube, log, signal);
  await resources.synced;
  state.synced = true;
  const election = new LeaderElection(
    kube,
    { namespace: config.namespace, name: "berth-operator" },
    config.identity,
    log,
  );
  const epoch = await election.acquire(signal);
  if (epoch === undefined) return;

  log.info({ epoch }, "leading");
  state.leader = new Controller({ ...resources, kube, epoch, links: new Map() }, credentials, metrics, log);
  await election.hold(signal);
  if (!signal.aborted) throw new Error("The leader lease was lost.");
}

function operatorService(leader: () => Controller | undefined): OperatorServer {
  return {
    announce(call, respond) {
      const [peer, controller] = [peerOf(call), leader()];
      if (peer?.role !== "agent") {
        respond(onlyFor("agent"));
        return;
      }
      if (!controller) {
        respond({ code: status.UNAVAILABLE, details: "This operator does not lead." });
        return;
      }
      controller.register(peer.node, call.request).then(
        () => respond(null, {}),
        (error: unknown) => respond({ code: status.UNAVAILABLE, details: messageOf(error) }),
      );
    },
  };
}
