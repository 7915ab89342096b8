import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { BerthError } from "../api/errors.ts";
import { callUnary, detailsOf, dial, serve } from "../rpc/channel.ts";
import { AgentService, OperatorClient } from "../rpc/generated/berth.ts";
import type { Credentials } from "../rpc/identity.ts";
import { formatAddress, type Address } from "../runtime/address.ts";
import { Children, type Command } from "../runtime/children.ts";
import { serveHealth } from "../runtime/health.ts";
import type { Logger } from "../runtime/log.ts";
import { Metrics } from "../runtime/metrics.ts";
import { pause, repeat } from "../runtime/time.ts";
import type { Policy } from "./arbiter/snapshot.ts";
import { ControlService } from "./control-service.ts";
import { cpuDevice, discoverGpus } from "./devices/discover.ts";
import { hostMemoryBytes } from "./devices/host-memory.ts";
import { DeviceMonitor } from "./devices/monitor.ts";
import { LlamaBuild } from "./engines/llama-build.ts";
import { llamaCppEngine } from "./engines/llama-cpp.ts";
import { serveInference } from "./inference-server.ts";
import { Downloads } from "./models/downloads.ts";
import { ModelFolders } from "./models/folders.ts";
import { Web } from "./models/web.ts";
import { Node } from "./node.ts";
import { addNodeGauges, createObserver } from "./observer.ts";
import { SavedState } from "./saved-state.ts";

export interface AgentConfig {
  stateDir: string;
  credentials: Credentials;
  operator: string;
  control: Address;
  inference: Address;
  health: Address;
  llamaServer: string;
  /** Makes one CPU-backed device of this size, in place of the machine's GPUs. */
  deviceMemory?: number;
  /** The size of the CPU-backed device that a machine without GPUs gets. */
  fallbackMemory?: number;
  modelFolders: string[];
  allowedHosts: string[];
  hubEndpoint?: string;
  policy: Policy;
  stallTimeoutMs: number;
  berth: Command;
}

/** Swaps take readings of their own. These keep status, metrics and observed peaks current in between. */
const MEASURE_EVERY_MS = 5000;

/** Runs until the signal aborts, and then ends its engines. */
export async function runAgent(config: AgentConfig, log: Logger, signal: AbortSignal): Promise<void> {
  const { stateDir, credentials } = config;
  await mkdir(stateDir, { recursive: true, mode: 0o700 });
  const children = await Children.open(stateDir, config.berth);
  const build = await LlamaBuild.inspect(config.llamaServer, children.scratchDir);
  const { devices, warnings } =
    config.deviceMemory === undefined ? await discoverGpus(build) : { devices: [], warnings: [] };
  if (devices.length === 0)
    devices.push(cpuDevice(config.deviceMemory ?? config.fallbackMemory ?? Math.floor(hostMemoryBytes() / 2)));
  const monitor = new DeviceMonitor(devices);
  await monitor.measureAll();

  const metrics = new Metrics();
  const web = new Web(config.allowedHosts, config.hubEndpoint);
  const engine = llamaCppEngine(build, children);
  const node = new Node({
    engine,
    monitor,
    stores: {
      folders: new ModelFolders(config.modelFolders),
      downloads: new Downloads(web, join(stateDir, "downloads")),
      engine,
    },
    policy: config.policy,
    observer: createObserver(metrics, log),
    log,
  });
  addNodeGauges(metrics, node);
  const saved = new SavedState(stateDir);
  const state = await saved.read();
  if (state) node.apply(state);

  const control = new ControlService(node, saved, warnings, state?.epoch ?? 0);
  const inferenceServer = await serveInference(node, config.inference, credentials, config.stallTimeoutMs);
  await serve(AgentService, control.handlers(), config.control, credentials);
  await serveHealth(config.health, metrics, () => !signal.aborted);
  log.info({ devices: devices.map(({ id }) => id), engine: build.version, warnings }, "serving");

  const keepCurrent = async (): Promise<void> => {
    await monitor.measureAll();
    node.rewarm();
  };
  await Promise.all([announce(config, control, log, signal), repeat(keepCurrent, MEASURE_EVERY_MS, signal)]);

  inferenceServer.close();
  await node.arbiter.close(new BerthError("answer_cut", "The answer was cut: the node's agent is stopping."));
  // Lets the refusals reach the gateway.
  await pause(50);
}

/** Whenever no operator drives this agent, tells the leader where it is. */
async function announce(config: AgentConfig, control: ControlService, log: Logger, signal: AbortSignal): Promise<void> {
  const endpoints = { control: formatAddress(config.control), inference: formatAddress(config.inference) };
  let lastCause = "";
  const tell = async (): Promise<void> => {
    if (control.hasLeader) return;
    // A new connection each time, so that a Service in front of several operators leads to the leader in the end.
    const operator = dial(OperatorClient, config.operator, { role: "operator" }, config.credentials);
    const cause = await callUnary(operator.announce.bind(operator), endpoints, 2000).then(() => "", detailsOf);
    operator.close();
    if (cause && cause !== lastCause) log.warn({ cause }, "the operator cannot be reached");
    lastCause = cause;
  };
  await repeat(tell, 500, signal);
}
