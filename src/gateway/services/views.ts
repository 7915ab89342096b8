import { z } from "zod";
import { modelFactsSchema, phaseSchema } from "../../api/model-placement.ts";

// What the reading services return. A figure that is not known is null.

export const unreachableSchema = z
  .array(z.string())
  .describe("Nodes that did not answer, and are missing from this result.");

export const outdatedSchema = z
  .array(z.string())
  .describe("Nodes whose agent is too old for this call, and are missing from this result. Upgrade them.");

export const modelListSchema = z.object({
  models: z.array(
    z.object({
      name: z.string(),
      namespace: z.string(),
      aliases: z.array(z.string()),
      source: z.string(),
      phase: phaseSchema,
      residency: z.string(),
      kind: modelFactsSchema.shape.kind.nullable(),
      family: z.string().nullable(),
      quantization: z.string().nullable(),
      parameters: z.number().nullable(),
      sizeBytes: z.number().nullable(),
      estimatedMemoryBytes: z.number().nullable(),
      contextLength: z.number().nullable(),
      nodes: z.array(z.string()),
      problem: z.string().optional(),
    }),
  ),
  unplacedFiles: z
    .array(z.object({ node: z.string(), source: z.string(), sizeBytes: z.number() }))
    .describe("Model files that no placement names. Give one's source to load_model."),
  unreachable: unreachableSchema,
});

const place = { model: z.string(), node: z.string(), device: z.string() };

export const statusSchema = z.object({
  resident: z.array(z.object({ ...place, phase: phaseSchema, claimedBytes: z.number(), activeRequests: z.number() })),
  waiting: z.array(z.object({ ...place, requests: z.number(), longestWaitMs: z.number(), reason: z.string() })),
  moving: z
    .array(z.object({ model: z.string(), since: z.string(), message: z.string() }))
    .describe("Moves that are being prepared. The old home serves meanwhile."),
  unhealthy: z.array(
    z.object({
      kind: z.enum(["ModelPlacement", "GpuNode"]),
      name: z.string(),
      reason: z.string(),
      message: z.string(),
    }),
  ),
  modelCount: z.number(),
  unreachable: unreachableSchema,
});

export const shardViewSchema = z.object({
  node: z.string(),
  device: z.string(),
  layers: z.number(),
  firstLayer: z.number(),
  lastLayer: z.number(),
  bytes: z.number(),
  hostBytes: z.number().optional(),
});

export const clusterDetailsSchema = z.object({
  nodes: z.array(
    z.object({
      name: z.string(),
      address: z.string().nullable(),
      ready: z.boolean(),
      cordoned: z.boolean(),
      engines: z.array(z.object({ name: z.string(), version: z.string(), splitsOverNodes: z.boolean().optional() })),
      activeRequests: z.number().nullable(),
      waitingRequests: z.number().nullable(),
      devices: z.array(
        z.object({
          id: z.string(),
          name: z.string(),
          kind: z.string(),
          totalBytes: z.number(),
          allocatableBytes: z.number(),
          bytesPerSecond: z.number().optional(),
          claimedBytes: z.number().nullable(),
          availableBytes: z.number().nullable(),
          outsideBytes: z.number().nullable(),
          note: z.string().optional().describe("Why a figure is null."),
        }),
      ),
    }),
  ),
  homes: z.array(
    z.object({
      model: z.string(),
      head: z.string(),
      kvCache: z.string(),
      shards: z.array(shardViewSchema),
      cpuExperts: z.number().optional(),
    }),
  ),
  unreachable: unreachableSchema,
});

export type ModelList = z.infer<typeof modelListSchema>;
export type Status = z.infer<typeof statusSchema>;
export type ClusterDetails = z.infer<typeof clusterDetailsSchema>;
