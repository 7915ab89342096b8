import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { serve } from "../rpc/channel.ts";
import { AgentService } from "../rpc/generated/berth.ts";
import type { Keyring } from "../rpc/keyring.ts";
import type { Address } from "../runtime/address.ts";
import { Children, type Command } from "../runtime/children.ts";
import { serveHealth } from "../runtime/health.ts";
import type { Logger } from "../runtime/log.ts";
import { Metrics } from "../runtime/metrics.ts";
import { pause, repeat, untilAborted } from "../runtime/time.ts";
import { keepAnnouncing, type Announcement } from "./announcer.ts";
import type { Policy } from "./arbiter/snapshot.ts";
import { ControlService } from "./control-service.ts";
import { ConversationStore } from "./conversations/store.ts";
import { CorrectionStore } from "./corrections.ts";
import { ramOf, takeInventory, type DeviceChoice, type Inventory } from "./devices/inventory.ts";
import { DeviceMonitor } from "./devices/monitor.ts";
import { LlamaBuild } from "../llama/build.ts";
import { llamaCppEngine } from "./engines/llama-cpp.ts";
import { openHistory } from "./history/database.ts";
import { SwapLog } from "./history/swaps.ts";
import { openKeyring, type AgentIdentity } from "./identity.ts";
import { serveInference } from "./inference-server.ts";
import { Downloads } from "./models/downloads.ts";
import { ModelFolders } from "./models/folders.ts";
import { Web } from "./models/web.ts";
import { Node } from "./node.ts";
import { addNodeGauges, createObserver, createTokenCounter } from "./observer.ts";
import { openProfile } from "./profile/profiler.ts";
import { SavedState } from "./saved-state.ts";
import { TensorCache } from "./splits/tensor-cache.ts";

export interface AgentConfig {
  stateDir: string;
  identity: AgentIdentity;
  /** Absent for a guest, which the operator finds by its GpuNode's address. */
  announcement?: Announcement;
  control: Address;
  inference: Address;
  health: Address;
  llamaServer: string;
  devices: DeviceChoice;
  modelFolders: string[];
  /** The model folders whose files the operator should place by itself. */
  offeredFolders: string[];
  allowedHosts: string[];
  hubEndpoint?: string;
  policy: Policy;
  primesGpus: boolean;
  tensorCacheBytes: number;
  /** Absent to leave the choice to `Downloads`. */
  downloadCacheBytes?: number;
  conversationCache: { bytes: number; lifetimeMs: number };
  stallTimeoutMs: number;
  shutdownGraceMs: number;
  berth: Command;
}

/** Swaps take readings of their own. These keep status, metrics and observed peaks current in between. */
const MEASURE_EVERY_MS = 5000;
const RESCAN_EVERY_MS = 10_000;
const SEAL_WAIT_MS = 5000;

/** Runs until the signal aborts and the answers in progress have ended. */
export async function runAgent(config: AgentConfig, log: Logger, signal: AbortSignal): Promise<void> {
  const { stateDir, identity, announcement } = config;
  await mkdir(stateDir, { recursive: true, mode: 0o700 });
  const children = await Children.open(stateDir, config.berth);
  const { keyring, keepCertified } = await openKeyring(identity, stateDir, log);
  const build = await LlamaBuild.inspect(config.llamaServer, children.scratchDir);
  const inventory = await takeInventory(build, config.devices);
  const metrics = new Metrics();
  const node = await createNode(config, { inventory, build, children, keyring, metrics, log });
  const saved = new SavedState(stateDir);
  const state = await saved.read();
  if (state) node.apply(state);

  const control = new ControlService(node, saved, inventory, state?.epoch ?? 0);
  await serveInference(node, config.inference, keyring, config.stallTimeoutMs);
  await serve(
    AgentService,
    control.handlers("guest" in identity ? identity.guest : undefined),
    config.control,
    keyring,
  );
  await serveHealth(config.health, metrics, () => keyring.isValid && !signal.aborted);
  log.info({ ...inventory, devices: inventory.devices.map(({ id }) => id), engine: build.version }, "serving");

  const measure = async (): Promise<void> => {
    await node.parts.monitor.measureAll();
    node.ram.review();
    node.parts.conversations.tidy();
  };
  const offered = new ModelFolders(config.offeredFolders);
  const chores = [
    keepCertified(signal),
    repeat(measure, MEASURE_EVERY_MS, signal),
    repeat(() => control.offer(offered), RESCAN_EVERY_MS, signal),
  ];
  if (announcement) chores.push(keepAnnouncing(announcement, keyring, () => control.hasLeader, log, signal));
  if (inventory.fault)
    chores.push(repeat(() => failIfChanged(inventory, build, config.devices), RESCAN_EVERY_MS, signal));
  // A chore that hangs on a disk or a driver must not hold up the stop.
  await Promise.race([Promise.all(chores), untilAborted(signal)]);

  log.info("stopping once the answers in progress have ended");
  control.announceStop();
  await node.arbiter.close(config.shutdownGraceMs);
  node.parts.swaps.flush();
  await Promise.race([node.parts.conversations.seal(), pause(SEAL_WAIT_MS)]);
  // Lets the last report and the last bytes leave.
  await pause(100);
}

interface Surroundings {
  inventory: Inventory;
  build: LlamaBuild;
  children: Children;
  keyring: Keyring;
  metrics: Metrics;
  log: Logger;
}

async function createNode(config: AgentConfig, surroundings: Surroundings): Promise<Node> {
  const { inventory, build, children, keyring, metrics, log } = surroundings;
  const monitor = new DeviceMonitor(inventory.devices, ramOf(inventory.devices, config.devices));
  const engine = llamaCppEngine(build, children, monitor.selectors);
  await monitor.measureAll();
  const stores = {
    folders: new ModelFolders([...config.modelFolders, ...config.offeredFolders]),
    downloads: new Downloads(
      new Web(config.allowedHosts, config.hubEndpoint),
      join(config.stateDir, "downloads"),
      config.downloadCacheBytes,
      log,
    ),
    engine,
  };
  const node = new Node({
    engine,
    monitor,
    stores,
    corrections: await CorrectionStore.open(config.stateDir, log),
    profile: await openProfile(config.stateDir),
    probePath: join(config.stateDir, "speed-probe.gguf"),
    tensorCache: new TensorCache(join(config.stateDir, "tensors"), config.tensorCacheBytes),
    swaps: new SwapLog(openHistory(config.stateDir, log), log),
    conversations: await ConversationStore.open(join(config.stateDir, "conversations"), config.conversationCache, log),
    countTokens: createTokenCounter(metrics),
    keyring,
    policy: config.policy,
    primesGpus: config.primesGpus,
    observer: createObserver(metrics, log),
    log,
  });
  addNodeGauges(metrics, node);
  return node;
}

/** A container is given its devices and libraries as it starts, so a mended node needs a new one. */
async function failIfChanged({ fault }: Inventory, build: LlamaBuild, choice: DeviceChoice): Promise<void> {
  if ((await takeInventory(build, choice)).fault?.reason !== fault?.reason)
    throw new Error("The machine's GPUs have changed, and the agent must start again to use them.");
}
