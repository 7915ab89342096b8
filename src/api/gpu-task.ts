import { z } from "zod";
import { conditionsSchema } from "./conditions.ts";
import { celRules, duration, objectName } from "./fields.ts";
import { API_VERSION, type Kind, type ObjectMeta } from "./resource.ts";

export const TASK_LIFETIME_MS = 3_600_000;

export const taskSpecSchema = z
  .object({
    action: z
      .enum(["Load", "Unload", "Switch"])
      .describe("Load keeps other models where they fit. Switch unloads the other unpinned ones on its devices."),
    model: objectName.describe("A ModelPlacement in this namespace. Unload without one means all of them.").optional(),
    node: objectName
      .describe("Acts only on the homes that this node heads. Without a model, on those of every namespace.")
      .optional(),
    force: z.boolean().describe("Unload: cuts answers in progress instead of waiting for them.").optional(),
    keepAlive: duration.describe("Load and Switch: replaces idleTimeout until the model is next unloaded.").optional(),
  })
  .meta(
    celRules(
      { rule: "self == oldSelf", message: "a GpuTask cannot be edited; delete it and create another" },
      { rule: "self.action == 'Unload' || has(self.model)", message: "Load and Switch need a model" },
      { rule: "self.action == 'Unload' || !has(self.force)", message: "force applies to Unload only" },
      { rule: "self.action != 'Unload' || !has(self.keepAlive)", message: "keepAlive applies to Load and Switch only" },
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

export const taskPhaseSchema = z.enum(["Pending", "Running", "Succeeded", "Failed"]);

export const taskStatusSchema = z.object({
  phase: taskPhaseSchema.describe("How far it has come."),
  progress: z.string().describe("What it is doing or waiting for, or how it ended."),
  finishedAt: z.string().meta({ format: "date-time" }).describe("It is deleted an hour after this.").optional(),
  result: z
    .object({ homes: z.array(homeResultSchema).describe("What happened at each home.") })
    .describe("The outcome.")
    .optional(),
  conditions: conditionsSchema.describe("Complete or Failed, once it has ended."),
});

export type TaskSpec = z.infer<typeof taskSpecSchema>;
export type TaskStatus = z.infer<typeof taskStatusSchema>;
export type HomeResult = z.infer<typeof homeResultSchema>;

export interface GpuTask {
  metadata: ObjectMeta;
  spec: TaskSpec;
  status?: TaskStatus;
}

export const GPU_TASKS: Kind<GpuTask> = { apiVersion: API_VERSION, kind: "GpuTask", plural: "gputasks" };

export const isFinished = (task: GpuTask): boolean => task.status?.finishedAt !== undefined;
