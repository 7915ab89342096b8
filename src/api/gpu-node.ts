import { z } from "zod";
import { ADDRESS, ADDRESS_HINT, AGENT_PORT } from "./address.ts";
import { conditionsSchema, findCondition } from "./conditions.ts";
import { bytes, patterned, quantity } from "./fields.ts";
import { API_VERSION, type Kind, type ObjectMeta } from "./resource.ts";

export const addressSchema = patterned(ADDRESS, ADDRESS_HINT, 260);

export const nodeSpecSchema = z.object({
  cordoned: z.boolean().default(false).describe("Moves models off this node and keeps new ones away."),
  reserve: quantity
    .describe("Memory left free on each device. By default 512Mi on a GPU, and none on a CPU.")
    .optional(),
  prewarmBudget: quantity
    .describe(
      "How much of the model files to keep in RAM. By default half of the RAM, and never more than programs leave free.",
    )
    .optional(),
  address: addressSchema
    .describe(`Where pods reach an agent outside the cluster, on this port (by default ${AGENT_PORT}) and the next.`)
    .optional(),
  membership: patterned(/^[0-9a-f]{16}$/, "what `berth invite` set", 16)
    .describe("Names the invitation under which an agent outside the cluster serves. `berth invite` sets it.")
    .optional(),
});

/** The id of a node's RAM, be it a device that takes models or only the place of what a GPU's models keep there. */
export const CPU = "cpu";

export const kindOfDevice = (id: string): DeviceKind => (id === CPU ? "Cpu" : "Gpu");

const deviceSchema = z.object({
  id: z.string().describe("The UUID of an NVIDIA GPU, the engine's name for another GPU, or cpu."),
  name: z.string().describe("The product name."),
  kind: z.enum(["Gpu", "Cpu"]).describe("A Cpu device is a quota of the node's RAM."),
  totalBytes: bytes.describe("All of its memory."),
  allocatableBytes: bytes.describe("Its memory less the reserve."),
  bytesPerSecond: bytes
    .describe("How fast it reads weights while generating. Measured when a plan first needs it.")
    .optional(),
});

const linkSchema = z.object({
  node: z.string().describe("The other node."),
  latencyMicroseconds: z.int().describe("The time of a round trip.").optional(),
  bytesPerSecond: bytes.describe("Its bandwidth.").optional(),
  problem: z.string().describe("Why it cannot be used.").optional(),
});

const engineSchema = z.object({
  name: z.string().describe("The engine."),
  version: z.string().describe("Its build."),
  splitsOverNodes: z.boolean().describe("Whether the build has RPC and its worker program.").optional(),
});

export const nodeStatusSchema = z.object({
  observedGeneration: z.int().describe("The generation that this status describes."),
  endpoints: z
    .object({
      control: z.string().describe("host:port of the gRPC service."),
      inference: z.string().describe("host:port for requests from the gateway."),
    })
    .describe("Where the agent listens, with mutual TLS.")
    .optional(),
  devices: z.array(deviceSchema).describe("What models can be placed on."),
  ram: z
    .object({
      id: z.string().describe("cpu, or the id of a GPU that shares the node's RAM."),
      allocatableBytes: bytes.describe("How much of it models may take."),
      lockableBytes: bytes.describe("How much an engine may lock. Absent if there is no limit.").optional(),
    })
    .describe("What a model's needs of RAM are charged to.")
    .optional(),
  links: z
    .array(linkSchema)
    .describe("Connections to other agents. Measured when a split first needs them.")
    .optional(),
  engines: z.array(engineSchema).describe("The engines that the agent can run."),
  summary: z
    .object({
      devices: z.string().describe("The devices' names."),
      memory: z.string().describe("Their allocatable memory."),
      resident: z.string().describe("The loaded models."),
    })
    .describe("The columns of kubectl get.")
    .optional(),
  conditions: conditionsSchema.describe("Ready is true while the agent answers and has a working device."),
});

export type NodeSpec = z.infer<typeof nodeSpecSchema>;
export type NodeStatus = z.infer<typeof nodeStatusSchema>;
export type NodeDevice = z.infer<typeof deviceSchema>;
export type NodeLink = z.infer<typeof linkSchema>;
export type NodeRam = NonNullable<NodeStatus["ram"]>;
export type DeviceKind = NodeDevice["kind"];

export interface GpuNode {
  metadata: ObjectMeta;
  spec: NodeSpec;
  status?: NodeStatus;
}

export const GPU_NODES: Kind<GpuNode> = { apiVersion: API_VERSION, kind: "GpuNode", plural: "gpunodes" };

export const RESTARTING = "AgentRestarting";

/** Its agent has said that it is stopping, as in an upgrade, and is expected back. */
export const isRestarting = (node: GpuNode): boolean => findCondition(node, "Ready")?.reason === RESTARTING;
