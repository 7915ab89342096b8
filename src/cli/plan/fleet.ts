import { groupBy } from "../../api/collections.ts";
import { CPU, kindOfDevice } from "../../api/gpu-node.ts";
import type { LlamaBuild } from "../../llama/build.ts";
import type { PlanNode } from "../../planner/fleet.ts";
import type { PlanOptions } from "./options.ts";

const USUAL_BACKEND = "CUDA";

/** The nodes that `--devices` describes. Each has RPC and all the RAM that it needs, and its GPUs have the engine's names. */
export async function imagineFleet(
  options: PlanOptions,
  build: LlamaBuild | undefined,
): Promise<{ nodes: PlanNode[]; notes: string[] }> {
  const groups = [...groupBy(options.devices, ({ node }) => node)];
  const [crowded] = groups.find(([, devices]) => devices.length > 1) ?? [];
  const [listed] = build && !options.backend ? await build.listDevices() : [];
  const lacksGpu = build !== undefined && !options.backend && !listed;
  const backend = options.backend ?? listed?.name.replace(/\d+$/, "") ?? (lacksGpu && !crowded ? CPU : USUAL_BACKEND);
  const isCpu = backend.toLowerCase() === CPU;
  if (isCpu && crowded) throw new Error(`With --backend cpu a node has one device, and ${crowded} has more.`);

  const nodes = groups.map(([name, devices]): PlanNode => ({
    name,
    labels: {},
    cordoned: false,
    link: "Connected",
    devices: devices.map(({ bytes }, index) => {
      const id = isCpu ? CPU : `${backend}${index}`;
      return { id, name: backend, kind: kindOfDevice(id), allocatableBytes: bytes };
    }),
    engine: { name: "LlamaCpp", version: "", splitsOverNodes: true },
    links: [],
    isGuest: false,
  }));
  const taken = isCpu
    ? "each device is taken to be a share of its node's RAM"
    : `the arguments need a ${backend} build`;
  return { nodes, notes: lacksGpu ? [`This llama.cpp lists no GPU, so ${taken}.`] : [] };
}
