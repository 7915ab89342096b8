import { z } from "zod";
import { outdatedSchema, unreachableSchema } from "./views.ts";

// What the memory services return. A figure that is not known is null.

export const MOST_LISTED = 100;

const note = z.string().optional().describe("Why a figure is null.");

export const hostMemorySchema = z.object({
  nodes: z.array(
    z.object({
      node: z.string(),
      totalBytes: z.number().describe("The machine's. Application memory, page cache and free memory add up to it."),
      applicationBytes: z.number().nullable(),
      pageCacheBytes: z.number().nullable(),
      freeBytes: z.number(),
      container: z
        .object({ limitBytes: z.number(), unreclaimableBytes: z.number(), pageCacheBytes: z.number() })
        .nullable(),
      pressurePercent: z.number().nullable().describe("How much of the last 10 s some program waited for memory."),
      warmBudgetBytes: z.number(),
      measuredLoads: z.number().describe("In the node's history."),
      ramHitShare: z.number().nullable().describe("The share of those, from 0 to 1, whose weights came from RAM."),
      note,
    }),
  ),
  unreachable: unreachableSchema,
  outdated: outdatedSchema,
});

export const residencySchema = z.object({
  totalBytes: z.number().describe("A file counts once for each node."),
  residentBytes: z.number().nullable().describe("Of the files that could be measured. Null if none could."),
  unmeasuredBytes: z.number(),
  fileCount: z.number(),
  files: z
    .array(
      z.object({
        node: z.string(),
        path: z.string(),
        models: z.array(z.string()),
        bytes: z.number(),
        residentBytes: z.number().nullable(),
        method: z.enum(["cachestat", "mincore", "probe"]).nullable().describe("A probe gives an estimate."),
        note,
      }),
    )
    .optional()
    .describe(`Up to ${MOST_LISTED}: those of placed models first, and then those with most in RAM.`),
  unreachable: unreachableSchema,
  outdated: outdatedSchema,
});

const planEntrySchema = z.object({
  model: z.string().optional(),
  path: z.string().optional().describe("For a file that was asked for by itself."),
  bytes: z.number(),
  residentBytes: z.number().nullable().describe("As last measured. Null if it has not been, or cannot be."),
  reason: z.string(),
});

export const warmPlanSchema = z.object({
  nodes: z.array(
    z.object({
      node: z.string(),
      budgetBytes: z.number(),
      budgetReason: z.string(),
      plannedBytes: z.number().describe("Models that the caller may not see included."),
      paused: z.string().optional().describe("Why nothing is read just now."),
      warm: z.array(planEntrySchema).describe("Most wanted first."),
      skipped: z.array(planEntrySchema),
      omitted: z.number().describe("Further entries, left out to keep this short."),
    }),
  ),
  unreachable: unreachableSchema,
  outdated: outdatedSchema,
});

export type HostMemoryView = z.infer<typeof hostMemorySchema>;
export type ResidencyView = z.infer<typeof residencySchema>;
export type WarmPlanView = z.infer<typeof warmPlanSchema>;
