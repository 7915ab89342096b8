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
  prewarmBudget: quantity.describe("How much of the model files to read into RAM. By default half of it.").optional(),
  address: addressSchema
    .describe(`Where pods reach an agent outside the cluster, on this port (by default ${AGENT_PORT}) and the next.`)
    .optional(),
  membership: patterned(/^[0-9a-f]{16}$/, "what `berth invite` set", 16)
    .describe("Names the invitation under which an agent outside the cluster serves. `berth invite` sets it.")
    .optional(),
});

const deviceSchema = z.object({
  id: z.string().describe("The UUID of an NVIDIA GPU, the engine's name for another GPU, or cpu."),
  name: z.string().describe("The product name."),
  kind: z.enum(["Gpu", "Cpu"]).describe("A Cpu device is a quota of the node's RAM."),
  totalBytes: bytes.describe("All of its memory."),
  allocatableBytes: bytes.describe("Its memory less the reserve."),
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
  engines: z
    .array(z.object({ name: z.string().describe("The engine."), version: z.string().describe("Its build.") }))
    .describe("The engines that the agent can run."),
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
