import { GPU_NODES, type GpuNode } from "../api/gpu-node.ts";
import { GPU_TASKS, type GpuTask } from "../api/gpu-task.ts";
import { MODEL_PLACEMENTS, type ModelPlacement } from "../api/model-placement.ts";
import type { Logger } from "../runtime/log.ts";
import type { KubeClient } from "./client.ts";
import { WatchCache } from "./watch-cache.ts";

export interface Resources {
  placements: WatchCache<ModelPlacement>;
  nodes: WatchCache<GpuNode>;
  tasks: WatchCache<GpuTask>;
}

/** Starts a cache of each of Berth's resources. `synced` resolves once all are filled. */
export function watchResources(
  kube: KubeClient,
  log: Logger,
  signal: AbortSignal,
): Resources & { synced: Promise<unknown> } {
  const placements = new WatchCache(kube, MODEL_PLACEMENTS, log);
  const nodes = new WatchCache(kube, GPU_NODES, log);
  const tasks = new WatchCache(kube, GPU_TASKS, log);
  return {
    placements,
    nodes,
    tasks,
    synced: Promise.all([placements.start(signal), nodes.start(signal), tasks.start(signal)]),
  };
}
