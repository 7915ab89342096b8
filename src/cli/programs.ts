import { hostname } from "node:os";
import { Command, Option } from "commander";
import type { Credentials } from "../rpc/identity.ts";
import type { Logger } from "../runtime/log.ts";
import { BERTH, stopSignal } from "./lifetime.ts";
import {
  agentTuning,
  BERTH_NAMESPACE,
  gatewayTuning,
  logLevel,
  path,
  port,
  size,
  type AgentTuning,
  type GatewayTuning,
} from "./options.ts";

// Each program is imported only when it runs, so that none pays for another's libraries.

interface Common {
  host: string;
  port: number;
  tlsDir: string;
  logLevel: string;
}

interface WithKubernetes extends Common {
  kubeconfig?: string;
  namespace: string;
}

interface AgentOptions extends Common, AgentTuning {
  stateDir: string;
  operator: string;
  inferencePort: number;
  metricsPort: number;
  llamaServer: string;
  deviceMemory?: number;
  fallbackMemory?: number;
}

export function withOptions(command: Command, options: Option[]): Command {
  for (const option of options) command.addOption(option);
  return command;
}

const program = (name: string, description: string, defaultPort: number): Command =>
  new Command(name)
    .description(description)
    .requiredOption("--tls-dir <dir>", "the folder with its ca.crt, tls.crt and tls.key", path)
    .option("--host <address>", "the address to listen on", "127.0.0.1")
    .option("--port <port>", "the port to listen on", port, defaultPort)
    .addOption(logLevel());

const kubernetesOptions = (): Option[] => [
  new Option("--kubeconfig <file>", "by default $KUBECONFIG, ~/.kube/config, or the pod's service account"),
  new Option("--namespace <name>", "Berth's own namespace").default(BERTH_NAMESPACE),
];

const metricsPort = (standard: number): Option =>
  new Option("--metrics-port <port>", "the port of /metrics, /healthz and /readyz").argParser(port).default(standard);

async function prepare(
  name: string,
  options: Common,
): Promise<{ signal: AbortSignal; log: Logger; credentials: Credentials }> {
  const signal = stopSignal();
  const [{ createLogger }, { readCredentials }] = await Promise.all([
    import("../runtime/log.ts"),
    import("../rpc/identity.ts"),
  ]);
  return { signal, log: createLogger(name, options.logLevel), credentials: await readCredentials(options.tlsDir) };
}

export const operatorCommand = (): Command =>
  withOptions(program("operator", "run the operator, which decides where models live", 8421), [
    ...kubernetesOptions(),
    metricsPort(8422),
  ])
    .option("--identity <name>", "its name in the leader lease, unique among operators", `${hostname()}-${process.pid}`)
    .action(async (options: WithKubernetes & { metricsPort: number; identity: string }) => {
      const { signal, log, credentials } = await prepare("operator", options);
      const [{ runOperator }, { KubeClient }] = await Promise.all([
        import("../operator/run.ts"),
        import("../kube/client.ts"),
      ]);
      const { host, namespace, identity } = options;
      const addresses = { control: { host, port: options.port }, health: { host, port: options.metricsPort } };
      await runOperator(
        { kube: new KubeClient(options.kubeconfig), namespace, identity, credentials, ...addresses },
        log,
        signal,
      );
    });

export const gatewayCommand = (version: string): Command =>
  withOptions(program("gateway", "run the gateway, which serves inference and MCP", 8420), [
    ...kubernetesOptions(),
    ...gatewayTuning(),
  ]).action(async (options: WithKubernetes & GatewayTuning) => {
    const { signal, log, credentials } = await prepare("gateway", options);
    const [{ runGateway }, { KubeClient }] = await Promise.all([
      import("../gateway/run.ts"),
      import("../kube/client.ts"),
    ]);
    const config = {
      version,
      kube: new KubeClient(options.kubeconfig),
      credentials,
      address: { host: options.host, port: options.port },
      sharedNamespaces: ["default", options.namespace],
      allowedOrigins: options.allowOrigin ?? [],
      keepAliveMs: options.keepAlive,
    };
    await runGateway(config, log, signal);
  });

export const agentCommand = (): Command =>
  withOptions(program("agent", "run a node's agent, which decides when models load", 8423), [
    metricsPort(8425),
    ...agentTuning(),
  ])
    .requiredOption("--state-dir <dir>", "where it keeps downloads and its last desired state", path)
    .requiredOption("--operator <host:port>", "the operator's address")
    .option("--inference-port <port>", "the port for the gateway's requests", port, 8424)
    .option("--llama-server <program>", "the engine to run", "llama-server")
    .option("--device-memory <size>", "use one CPU-backed device of this size, and no GPU", size)
    .option("--fallback-memory <size>", "the CPU-backed device's size if there is no GPU (default: half of RAM)", size)
    .action(async (options: AgentOptions) => {
      const { signal, log, credentials } = await prepare("agent", options);
      const { runAgent } = await import("../agent/run.ts");
      const { host, stateDir, operator, llamaServer, deviceMemory, fallbackMemory, maxQueued, maxPrimed } = options;
      const config = {
        stateDir,
        credentials,
        operator,
        control: { host, port: options.port },
        inference: { host, port: options.inferencePort },
        health: { host, port: options.metricsPort },
        // Engines run in a folder of their own, where a relative path would mean something else.
        llamaServer: llamaServer.includes("/") ? path(llamaServer) : llamaServer,
        deviceMemory,
        fallbackMemory,
        modelFolders: options.modelsDir ?? [],
        allowedHosts: options.allowHost ?? [],
        hubEndpoint: process.env.HF_ENDPOINT || undefined,
        policy: {
          maxWaitMs: options.maxWait,
          drainTimeoutMs: options.drainTimeout,
          loadTimeoutMs: options.loadTimeout,
          queueTimeoutMs: options.queueTimeout,
          maxQueued,
          maxPrimed,
        },
        stallTimeoutMs: options.stallTimeout,
        berth: BERTH,
      };
      await runAgent(config, log, signal);
    });

export const guardianCommand = (): Command =>
  new Command("guardian").argument("<scratch-dir>").action(async (scratchDir: string) => {
    const { runGuardian } = await import("../runtime/guardian.ts");
    await runGuardian(scratchDir);
  });
