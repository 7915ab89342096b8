import { hostname } from "node:os";
import { Command, Option } from "commander";
import type { PodEnrolment } from "../rpc/pod-enrolment.ts";
import type { Logger } from "../runtime/log.ts";
import { stopSignal } from "./lifetime.ts";
import {
  berthNamespace,
  durationOption,
  gatewayTuning,
  kubeconfig,
  lifetimeOption,
  logLevel,
  shortName,
  path,
  port,
  repeatable,
  withOptions,
  type GatewayTuning,
} from "./options.ts";

// Each program is imported only when it runs, so that none pays for another's libraries.

export interface ProgramOptions {
  host: string;
  port: number;
  tlsDir?: string;
  logLevel: string;
}

export interface EnrolledOptions extends ProgramOptions {
  authority?: string;
  tokenDir: string;
  shutdownGrace: number;
}

interface KubernetesOptions {
  kubeconfig?: string;
  namespace: string;
}

interface OperatorOptions extends ProgramOptions, KubernetesOptions {
  metricsPort: number;
  enrolmentPort: number;
  identity: string;
  certificateLifetime: number;
  autoPlaceNamespace?: string;
}

interface GatewayOptions extends EnrolledOptions, KubernetesOptions, GatewayTuning {
  metricsPort?: number;
  sharedNamespace?: string[];
}

export const program = (name: string, description: string, defaultPort: number): Command =>
  new Command(name)
    .description(description)
    .option(
      "--tls-dir <dir>",
      "a folder with ca.crt, tls.crt and tls.key, in place of the operator's certificates",
      path,
    )
    .option("--host <address>", "the address to listen on", "127.0.0.1")
    .option("--port <port>", "the port to listen on", port, defaultPort)
    .addOption(logLevel());

export const metricsPort = (): Option =>
  new Option("--metrics-port <port>", "the port of /metrics, /healthz and /readyz, with no token").argParser(port);

export const enrolledOptions = (): Option[] => [
  new Option(
    "--authority <host:port>",
    "the operator's enrolment service, where a pod gets its certificates",
  ).conflicts("tlsDir"),
  new Option("--token-dir <dir>", "the folder with the authority's ca.crt and the pod's token").default(
    "/var/run/berth",
  ),
  durationOption("--shutdown-grace", "how long answers may go on once it is told to stop", "25s"),
];

export function identityFrom({
  tlsDir,
  authority,
  tokenDir,
}: EnrolledOptions): { tlsDir: string } | PodEnrolment | undefined {
  if (tlsDir) return { tlsDir };
  return authority ? { authority, tokenDir } : undefined;
}

export async function openLog(name: string, options: ProgramOptions): Promise<Logger> {
  const { createLogger } = await import("../runtime/log.ts");
  return createLogger(name, options.logLevel);
}

export const operatorCommand = (): Command =>
  withOptions(program("operator", "run the operator, which decides where models live", 8421), [
    kubeconfig(),
    berthNamespace(),
    metricsPort().default(8422),
    lifetimeOption("--certificate-lifetime", "how long the certificates that it issues are valid", "7d"),
  ])
    .option("--enrolment-port <port>", "the port where pods get their certificates", port, 8426)
    .option("--identity <name>", "its name in the leader lease, unique among operators", `${hostname()}-${process.pid}`)
    .option("--auto-place-namespace <name>", "where to place the models of agents' --auto-place-dir", shortName)
    .action(async (options: OperatorOptions) => {
      const signal = stopSignal();
      const [{ runOperator }, { KubeClient }] = await Promise.all([
        import("../operator/run.ts"),
        import("../kube/client.ts"),
      ]);
      const { host } = options;
      const config = {
        ...options,
        kube: new KubeClient(options.kubeconfig),
        certificateLifetimeMs: options.certificateLifetime,
        control: { host, port: options.port },
        enrolment: { host, port: options.enrolmentPort },
        health: { host, port: options.metricsPort },
      };
      await runOperator(config, await openLog("operator", options), signal);
    });

export const gatewayCommand = (version: string): Command =>
  withOptions(program("gateway", "run the gateway, which serves inference and MCP", 8420), [
    kubeconfig(),
    berthNamespace(),
    metricsPort(),
    repeatable(
      "--shared-namespace <name>",
      "where bare model names are found, in place of default and its own",
      shortName,
    ),
    ...enrolledOptions(),
    ...gatewayTuning(),
  ]).action(async (options: GatewayOptions) => {
    const [signal, identity] = [stopSignal(), identityFrom(options)];
    if (!identity) throw new Error("The gateway needs a certificate. Give it --authority or --tls-dir.");
    const [{ runGateway }, { KubeClient }] = await Promise.all([
      import("../gateway/run.ts"),
      import("../kube/client.ts"),
    ]);
    const { host, maxConnections, maxBodyMemory } = options;
    const config = {
      version,
      kube: new KubeClient(options.kubeconfig),
      identity,
      address: { host, port: options.port },
      health: options.metricsPort === undefined ? undefined : { host, port: options.metricsPort },
      sharedNamespaces: options.sharedNamespace ?? ["default", options.namespace],
      allowedOrigins: options.allowOrigin ?? [],
      keepAliveMs: options.keepAlive,
      maxConnections,
      maxBodyMemory,
      shutdownGraceMs: options.shutdownGrace,
    };
    await runGateway(config, await openLog("gateway", options), signal);
  });

export const guardianCommand = (): Command =>
  new Command("guardian").argument("<scratch-dir>").action(async (scratchDir: string) => {
    const { runGuardian } = await import("../runtime/guardian.ts");
    await runGuardian(scratchDir);
  });
