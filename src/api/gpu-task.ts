import { z } from "zod";
import { conditionsSchema } from "./conditions.ts";
import { celRules, duration, objectName, patterned } from "./fields.ts";
import type { Home, ModelPlacement } from "./model-placement.ts";
import { API_VERSION, type Kind, type ObjectMeta } from "./resource.ts";

export const TASK_LIFETIME_MS = 3_600_000;

export const DEFAULT_ITERATIONS = 2;

/** The longest list in a result. */
export const MOST_RESULTS = 50;

export const iterationsSchema = z.int().min(1).max(20);

export const filePathSchema = patterned(/^[/].+$/, "an absolute path", 4096);

export const taskSpecSchema = z
  .object({
    action: z
      .enum(["Load", "Unload", "Switch", "Prewarm", "Benchmark"])
      .describe(
        "Load keeps other models where they fit. Switch unloads the other unpinned ones on its devices. Prewarm reads files into RAM. Benchmark alternates two models.",
      ),
    model: objectName
      .describe(
        "A ModelPlacement in this namespace. Without one, Unload means all of them, and Prewarm all that the warm plan has.",
      )
      .optional(),
    node: objectName
      .describe(
        "Acts only on the homes that this node heads. Unload and Prewarm without a model then act on every namespace.",
      )
      .optional(),
    device: z.string().max(128).describe("Benchmark: uses only the homes on this device.").optional(),
    force: z.boolean().describe("Unload: cuts answers in progress instead of waiting for them.").optional(),
    keepAlive: duration.describe("Load and Switch: replaces idleTimeout until the model is next unloaded.").optional(),
    path: filePathSchema.describe("Prewarm: a file in a model folder of the node, in place of a model.").optional(),
    models: z
      .array(objectName)
      .length(2)
      .describe("Benchmark: two ModelPlacements in this namespace. By default it chooses.")
      .optional(),
    iterations: iterationsSchema
      .describe(`Benchmark: how often each model is loaded. By default ${DEFAULT_ITERATIONS}.`)
      .optional(),
  })
  .meta(
    celRules(
      { rule: "self == oldSelf", message: "a GpuTask cannot be edited; delete it and create another" },
      { rule: "!(self.action in ['Load', 'Switch']) || has(self.model)", message: "Load and Switch need a model" },
      { rule: "self.action == 'Unload' || !has(self.force)", message: "force applies to Unload only" },
      {
        rule: "self.action in ['Load', 'Switch'] || !has(self.keepAlive)",
        message: "keepAlive applies to Load and Switch only",
      },
      {
        rule: "!has(self.path) || (self.action == 'Prewarm' && has(self.node) && !has(self.model))",
        message: "path applies to Prewarm only, with a node and no model",
      },
      {
        rule: "self.action == 'Benchmark' || !(has(self.models) || has(self.iterations) || has(self.device))",
        message: "models, iterations and device apply to Benchmark only",
      },
      {
        rule: "!has(self.models) || (!has(self.model) && self.models[0] != self.models[1])",
        message: "models must be two different ones, and replaces model",
      },
    ),
  );

export const homeResultSchema = z.object({
  node: z.string().describe("The head node."),
  device: z.string().describe("Its first device."),
  model: z.string().describe("The model, as namespace/name."),
  error: z.string().describe("Why this home failed.").optional(),
  swapMilliseconds: z.number().describe("Load and Switch: the time until it could answer.").optional(),
  ramHit: z.boolean().nullable().describe("Whether the weights came from RAM; null if not measured.").optional(),
  tokensPerSecond: z
    .number()
    .nullable()
    .describe("Switch: the speed of a short answer; null if it gives none.")
    .optional(),
  unloaded: z.array(z.string()).describe("The models that this task unloaded."),
});

export const warmedSchema = z.object({
  node: z.string().describe("The node."),
  model: z.string().describe("The model, as namespace/name.").optional(),
  path: z.string().describe("The file, if one was asked for.").optional(),
  bytes: z.number().describe("The size of its files.").optional(),
  residentBytes: z.number().nullable().describe("How much is now in RAM; null if that cannot be measured.").optional(),
  skipped: z.string().describe("Why it was not read.").optional(),
  error: z.string().describe("Why it failed.").optional(),
});

export const roundSchema = z.object({
  model: z.string().describe("The model that was loaded, as namespace/name."),
  node: z.string().describe("Its head node."),
  latencyMilliseconds: z.number().describe("The time until it could answer, the other's eviction included."),
  loadMilliseconds: z.number().describe("The engine's part of that."),
  ramHit: z.boolean().nullable().describe("Whether the weights came from RAM; null if not measured."),
  primed: z.boolean().describe("Whether its engine had been started ahead of time."),
});

export const outcomeSchema = z.object({
  homes: z
    .array(homeResultSchema)
    .describe(`Load, Switch and Unload: what happened at up to ${MOST_RESULTS} homes, with failures first.`),
  warmed: z
    .array(warmedSchema)
    .describe(`Prewarm: up to ${MOST_RESULTS} models, with failures first and then those skipped.`)
    .optional(),
  rounds: z.array(roundSchema).describe("Benchmark: each swap, in order.").optional(),
  meanLatencyMilliseconds: z.number().describe("Benchmark: the mean over the rounds.").optional(),
});

export const taskPhaseSchema = z.enum(["Pending", "Running", "Succeeded", "Failed"]);

export const taskStatusSchema = z.object({
  phase: taskPhaseSchema.describe("How far it has come."),
  progress: z.string().describe("What it is doing or waiting for, or how it ended."),
  finishedAt: z.string().meta({ format: "date-time" }).describe("It is deleted an hour after this.").optional(),
  result: outcomeSchema.describe("The outcome.").optional(),
  conditions: conditionsSchema.describe("Complete or Failed, once it has ended."),
});

export type TaskSpec = z.infer<typeof taskSpecSchema>;
export type TaskStatus = z.infer<typeof taskStatusSchema>;
export type HomeResult = z.infer<typeof homeResultSchema>;

export type Warmed = z.infer<typeof warmedSchema>;
export type Round = z.infer<typeof roundSchema>;
export type Outcome = z.infer<typeof outcomeSchema>;

export interface GpuTask {
  metadata: ObjectMeta;
  spec: TaskSpec;
  status?: TaskStatus;
}

/** One home that a task acts on. */
export interface Target {
  placement: ModelPlacement;
  home: Home;
}

export const GPU_TASKS: Kind<GpuTask> = { apiVersion: API_VERSION, kind: "GpuTask", plural: "gputasks" };

export const isFinished = (task: GpuTask): boolean => task.status?.finishedAt !== undefined;
