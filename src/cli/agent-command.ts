import { availableParallelism } from "node:os";
import { Option, type Command } from "commander";
import { VENDORS } from "../agent/devices/diagnose.ts";
import type { DeviceChoice } from "../agent/devices/inventory.ts";
import type { AgentConfig } from "../agent/run.ts";
import { AGENT_PORT, portOf } from "../api/address.ts";
import { formatAddress } from "../runtime/address.ts";
import { BERTH, stopSignal } from "./lifetime.ts";
import { agentTuning, path, port, repeatable, size, stateDir, withOptions, type AgentTuning } from "./options.ts";
import { enrolledOptions, identityFrom, metricsPort, openLog, program, type EnrolledOptions } from "./programs.ts";

interface AgentOptions extends EnrolledOptions, AgentTuning, DeviceChoice {
  stateDir: string;
  join?: string;
  operator?: string;
  advertise?: string;
  inferencePort: number;
  metricsPort: number;
  llamaServer?: string;
  autoPlaceDir?: string[];
}

type Whereabouts = Pick<AgentConfig, "identity" | "announcement" | "control" | "inference" | "health">;

export const agentCommand = (): Command =>
  withOptions(program("agent", "run a node's agent, which decides when models load", AGENT_PORT), [
    new Option("--join <invitation>", "join a cluster from outside, with what `berth invite` printed")
      .env("BERTH_JOIN")
      .conflicts(["tlsDir", "authority", "operator"]),
    stateDir("berth-agent", "where it keeps downloads, its certificate and its last desired state"),
    new Option("--gpu <vendor>", "whose GPU it must have; auto falls back to the CPU, and none uses no GPU")
      .choices(["auto", "none", ...Object.keys(VENDORS)])
      .default("auto"),
    metricsPort().default(AGENT_PORT + 2),
    repeatable("--auto-place-dir <dir>", "a model folder whose files the operator places by itself", path),
    ...enrolledOptions(),
    ...agentTuning(),
  ])
    .option("--operator <host:port>", "the operator's address")
    .option("--advertise <host>", "the address at which others reach it (default: --host)")
    .option("--inference-port <port>", "the port for the gateway's requests", port, AGENT_PORT + 1)
    .option("--llama-server <program>", "the engine to run (default: from PATH, else installed once)")
    .option("--device-memory <size>", "use one CPU-backed device of this size, and no GPU", size)
    .option("--fallback-memory <size>", "the CPU-backed device's size if there is no GPU (default: half of RAM)", size)
    .action(run);

async function run(options: AgentOptions, command: Command): Promise<void> {
  const signal = stopSignal();
  const whereabouts = await locate(options, (name) => command.getOptionValueSource(name) !== "default");
  const { llamaServer = await standardEngine(signal), maxQueued, maxPrimed } = options;
  const config = {
    ...whereabouts,
    stateDir: options.stateDir,
    // Engines run in a folder of their own, where a relative path would mean something else.
    llamaServer: llamaServer.includes("/") ? path(llamaServer) : llamaServer,
    devices: options,
    modelFolders: options.modelsDir ?? [],
    offeredFolders: options.autoPlaceDir ?? [],
    allowedHosts: options.allowHost ?? [],
    hubEndpoint: process.env.HF_ENDPOINT || undefined,
    policy: {
      maxWaitMs: options.maxWait,
      drainTimeoutMs: options.drainTimeout,
      loadTimeoutMs: options.loadTimeout,
      queueTimeoutMs: options.queueTimeout,
      maxQueued,
      maxPrimed,
      cores: availableParallelism(),
    },
    primesGpus: options.prime === "all",
    tensorCacheBytes: options.tensorCache,
    downloadCacheBytes: options.downloadCache,
    conversationCache: { bytes: options.conversationCache, lifetimeMs: options.conversationLifetime },
    stallTimeoutMs: options.stallTimeout,
    shutdownGraceMs: options.shutdownGrace,
    berth: BERTH,
  };
  const { runAgent } = await import("../agent/run.ts");
  await runAgent(config, await openLog("agent", options), signal);
}

async function standardEngine(signal: AbortSignal): Promise<string> {
  const { PACKAGES, provide } = await import("./up/toolbox.ts");
  return provide(PACKAGES.llamaServer, signal);
}

async function locate(options: AgentOptions, isGiven: (option: keyof AgentOptions) => boolean): Promise<Whereabouts> {
  const { host, operator, advertise = host } = options;
  const identity = identityFrom(options);
  if (identity) {
    if (!operator) throw new Error("The agent needs the operator's address. Give it --operator.");
    const at = (port: number): string => formatAddress({ host: advertise, port });
    return {
      identity,
      announcement: { operator, endpoints: { control: at(options.port), inference: at(options.inferencePort) } },
      control: { host, port: options.port },
      inference: { host, port: options.inferencePort },
      health: { host, port: options.metricsPort },
    };
  }

  const { Guest } = await import("../agent/guest.ts");
  const guest = await Guest.open(options.stateDir, options.join);
  if (!guest) throw new Error(`${options.stateDir} has joined no cluster. Give --join what \`berth invite\` prints.`);
  const { address } = guest.membership.invitation;
  const [first, everywhere] = [portOf(address), address.startsWith("[") ? "::" : "0.0.0.0"];
  const open = isGiven("host") ? host : everywhere;
  return {
    identity: { guest },
    control: { host: open, port: isGiven("port") ? options.port : first },
    inference: { host: open, port: isGiven("inferencePort") ? options.inferencePort : first + 1 },
    // It needs no token, and no NetworkPolicy guards it out here.
    health: { host: "127.0.0.1", port: isGiven("metricsPort") ? options.metricsPort : first + 2 },
  };
}
