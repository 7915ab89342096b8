import { join } from "node:path";
import { hostMemoryBytes } from "../../agent/devices/host-memory.ts";
import { nameOf, type Identity } from "../../rpc/identity.ts";
import { BERTH } from "../lifetime.ts";
import { agentTuning, forward, gatewayTuning } from "../options.ts";
import { kubeconfigPath, toFlags } from "./control-plane.ts";
import type { UpOptions } from "./options.ts";
import { freePort, LOOPBACK } from "../../runtime/ports.ts";
import { writeCredentials, type UpState } from "./state.ts";
import type { Part } from "./supervisor.ts";

const GRACE_MS = 2000;

export const nodeNames = ({ nodes }: UpOptions): string[] =>
  Array.from({ length: nodes }, (_, index) => `node-${index + 1}`);

/** Issues each of Berth's programs its certificate and ports, and says how to run it. */
export async function prepareBerth(options: UpOptions, state: UpState, llamaServer: string): Promise<Part[]> {
  const { stateDir } = options;
  const part = async (
    identity: Identity,
    flags: Record<string, string | number | undefined>,
    tuning: string[] = [],
  ): Promise<Part> => {
    const metricsPort = identity.role === "gateway" ? undefined : await freePort();
    const common = {
      host: LOOPBACK,
      // The operator has the authority, and certifies itself.
      "tls-dir": identity.role === "operator" ? undefined : await writeCredentials(stateDir, state, nameOf(identity)),
      "metrics-port": metricsPort,
      "log-level": options.logLevel,
    };
    return {
      name: identity.role === "agent" ? identity.node : identity.role,
      command: [...BERTH, identity.role, ...toFlags({ ...common, ...flags }), ...tuning],
      address: `${LOOPBACK}:${flags.port ?? ""}`,
      metricsUrl: `http://${LOOPBACK}:${metricsPort ?? options.port}/metrics`,
      graceMs: GRACE_MS,
    };
  };

  const operatorPort = await freePort();
  const ramShare = Math.floor(hostMemoryBytes() / 2 / options.nodes);
  const agent = async (node: string, index: number): Promise<Part> => {
    const flags = {
      "state-dir": join(stateDir, "nodes", node),
      operator: `${LOOPBACK}:${operatorPort}`,
      port: await freePort(),
      "inference-port": await freePort(),
      "llama-server": llamaServer,
      // A GPU has one ledger, so only the first node may have the machine's.
      "device-memory": options.deviceMemory ?? (index > 0 ? ramShare : undefined),
      "fallback-memory": ramShare,
      "shutdown-grace": `${GRACE_MS / 2}ms`,
    };
    return part({ role: "agent", node }, flags, forward(agentTuning(), options));
  };
  return Promise.all([
    part(
      { role: "operator" },
      {
        port: operatorPort,
        "enrolment-port": await freePort(),
        kubeconfig: kubeconfigPath(stateDir, "operator"),
        identity: "berth-up",
      },
    ),
    part(
      { role: "gateway" },
      { port: options.port, kubeconfig: kubeconfigPath(stateDir, "gateway") },
      forward(gatewayTuning(), options),
    ),
    ...nodeNames(options).map(agent),
  ]);
}
