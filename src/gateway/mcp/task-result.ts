import { z } from "zod";
import { outcomeSchema, taskPhaseSchema, type GpuTask } from "../../api/gpu-task.ts";
import { keyOf } from "../../api/resource.ts";
import type { ToolContext } from "./tool.ts";

export const taskResultSchema = z.object({
  task: z
    .string()
    .describe("The GpuTask, as namespace/name. While it is not finished, give it to get_task.")
    .optional(),
  phase: taskPhaseSchema,
  finished: z.boolean(),
  message: z.string(),
  homes: outcomeSchema.shape.homes,
});

/** Of a task of any action. Each tool that starts one lists only its own fields. */
export const anyTaskResultSchema = taskResultSchema.extend(outcomeSchema.shape);

export type TaskResult = z.infer<typeof anyTaskResultSchema>;

export const hasFailed = ({ phase }: Pick<TaskResult, "phase">): boolean => phase === "Failed";

/** Waits for the tasks as long as the client will. Of several, the one that most needs attention gives the name. */
export async function awaitTasks(
  started: readonly GpuTask[],
  { services, patience }: ToolContext,
): Promise<TaskResult> {
  const tasks = await Promise.all(started.map((task) => services.tasks.follow(task, patience)));
  const phaseOf = ({ status }: GpuTask): TaskResult["phase"] => status?.phase ?? "Pending";
  const [lead] = (["Pending", "Running", "Failed", "Succeeded"] as const).flatMap((phase) =>
    tasks.filter((task) => phaseOf(task) === phase),
  );
  if (!lead) return { phase: "Succeeded", finished: true, message: "There was nothing to do.", homes: [] };
  const messages = new Set(tasks.map(({ status }) => status?.progress ?? "The operator has not picked it up yet."));
  const warmed = tasks.flatMap(({ status }) => status?.result?.warmed ?? []);
  return {
    ...lead.status?.result,
    ...(warmed.length > 0 && { warmed }),
    task: keyOf(lead.metadata),
    phase: phaseOf(lead),
    finished: lead.status?.finishedAt !== undefined,
    message: [...messages].join(" "),
    homes: tasks.flatMap(({ status }) => status?.result?.homes ?? []),
  };
}
