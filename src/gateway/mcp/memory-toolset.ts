import { z } from "zod";
import { DEFAULT_ITERATIONS, iterationsSchema } from "../../api/gpu-task.ts";
import { GiB, MAX_BYTES } from "../../api/units.ts";
import { switchHistorySchema } from "../services/history.ts";
import { hostMemorySchema, residencySchema, warmPlanSchema } from "../services/memory-views.ts";
import { model, node, scope } from "./arguments.ts";
import { anyTaskResultSchema, awaitTasks, hasFailed } from "./task-result.ts";
import { CHANGES, defineTool, LOOKS, type Tool } from "./tool.ts";

const getHostMemoryStatus = defineTool({
  name: "get_host_memory_status",
  description:
    "Each node's total, application, page-cache and free RAM, its container's limit, and the share of loads that hit RAM.",
  annotations: LOOKS,
  input: z.strictObject({ node }),
  output: hostMemorySchema,
  run: (input, { caller, services }) => services.memory.host(caller, input),
});

const prewarmModels = defineTool({
  name: "prewarm_models",
  description:
    "Read one model, one file in a model folder, or else the whole warm plan into RAM, so that loads need no disk. It stays within the budget, and says what it skipped.",
  annotations: CHANGES,
  input: z.strictObject({
    model: model.optional(),
    path: z.string().max(4096).describe("A file in a model folder, as an absolute path or file:///….").optional(),
    node,
  }),
  output: anyTaskResultSchema.omit({ rounds: true, meanLatencyMilliseconds: true }),
  isFailure: hasFailed,
  run: async (input, context) => awaitTasks(await context.services.memoryTasks.prewarm(context.caller, input), context),
});

const getPageCacheResidency = defineTool({
  name: "get_page_cache_residency",
  description: "Measure how much of each model file is in RAM now. Warms nothing.",
  annotations: LOOKS,
  input: scope.extend({ include_files: z.boolean().default(true) }),
  output: residencySchema,
  run: ({ include_files, ...within }, { caller, services }) => services.memory.residency(caller, within, include_files),
});

const getWarmPlan = defineTool({
  name: "get_warm_plan",
  description: "Which models each node keeps in RAM, in what order, and which it skips and why. Warms nothing.",
  annotations: LOOKS,
  input: z.strictObject({
    budget_gb: z
      .number()
      .min(0)
      .max(MAX_BYTES / GiB)
      .describe("Plans with this many GiB in place of each node's prewarmBudget.")
      .optional(),
    node,
  }),
  output: warmPlanSchema,
  run: ({ budget_gb, node }, { caller, services }) =>
    services.memory.warmPlan(caller, { node }, budget_gb === undefined ? undefined : Math.round(budget_gb * GiB)),
});

const getSwitchHistory = defineTool({
  name: "get_switch_history",
  description: "Recent swaps, each with its cause, the time of each phase, and whether the weights came from RAM.",
  annotations: LOOKS,
  input: scope.extend({ limit: z.int().min(1).max(200).default(20) }),
  output: switchHistorySchema,
  run: ({ limit, ...within }, { caller, services }) => services.history.switches(caller, within, limit),
});

const runModelSwitchBenchmark = defineTool({
  name: "run_model_switch_benchmark",
  description:
    "Swap two models back and forth, and give each round's latency, load time and RAM hit, and the mean. Answers in progress finish first.",
  annotations: { ...CHANGES, idempotentHint: false },
  input: scope.extend({
    models: z
      .array(model)
      .length(2)
      .describe("Two of one namespace. By default, two small ones that share a device.")
      .optional(),
    iterations: iterationsSchema.describe("How often each is loaded.").default(DEFAULT_ITERATIONS),
  }),
  output: anyTaskResultSchema.omit({ warmed: true }),
  isFailure: hasFailed,
  run: async (input, context) =>
    awaitTasks([await context.services.memoryTasks.benchmark(context.caller, input)], context),
});

export const MEMORY_TOOLSET: readonly Tool[] = [
  getHostMemoryStatus,
  prewarmModels,
  getPageCacheResidency,
  getWarmPlan,
  getSwitchHistory,
  runModelSwitchBenchmark,
];
