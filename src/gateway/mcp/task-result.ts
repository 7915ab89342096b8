import { z } from "zod";
import { MOST_RESULTS, outcomeSchema, taskPhaseSchema, type GpuTask } from "../../api/gpu-task.ts";
import { keyOf } from "../../api/resource.ts";
import { joinMessages, worstFirst } from "../../api/task-outcome.ts";
import { sum } from "../../api/units.ts";
import type { ToolContext } from "./tool.ts";

export const taskResultSchema = z.object({
  task: z
    .string()
    .describe("The GpuTask, as namespace/name. While it is not finished, give it to get_task.")
    .optional(),
  otherTasks: z
    .array(z.string())
    .describe(`Up to ${MOST_RESULTS} more that the call started, the unfinished and the failed first.`)
    .optional(),
  omitted: z.number().describe("How many tasks and entries were left out of the lists.").optional(),
  phase: taskPhaseSchema,
  finished: z.boolean(),
  message: z.string(),
  homes: outcomeSchema.shape.homes,
});

/** Of a task of any action. Each tool that starts one lists only its own fields. */
export const anyTaskResultSchema = taskResultSchema.extend(outcomeSchema.shape);

export type TaskResult = z.infer<typeof anyTaskResultSchema>;

export const hasFailed = ({ phase }: Pick<TaskResult, "phase">): boolean => phase === "Failed";

/** Waits for the tasks as long as the client will. */
export async function awaitTasks(
  started: readonly GpuTask[],
  { services, patience }: ToolContext,
): Promise<TaskResult> {
  return resultOf(await Promise.all(started.map((task) => services.tasks.follow(task, patience))));
}

/** Of several, the one that most needs attention gives the name and the phase. */
export function resultOf(tasks: readonly GpuTask[]): TaskResult {
  const phaseOf = ({ status }: GpuTask): TaskResult["phase"] => status?.phase ?? "Pending";
  const ranked = (["Pending", "Running", "Failed", "Succeeded"] as const).flatMap((phase) =>
    tasks.filter((task) => phaseOf(task) === phase),
  );
  const [lead, ...others] = ranked;
  if (!lead) return { phase: "Succeeded", finished: true, message: "There was nothing to do.", homes: [] };
  const messages = ranked.map(({ status }) => status?.progress ?? "The operator has not picked it up yet.");
  const warmed = tasks.flatMap(({ status }) => status?.result?.warmed ?? []);
  const homes = tasks.flatMap(({ status }) => status?.result?.homes ?? []);
  const omitted = sum([others, warmed, homes], ({ length }) => Math.max(0, length - MOST_RESULTS));
  return {
    ...lead.status?.result,
    ...(warmed.length > 0 && { warmed: worstFirst(warmed) }),
    ...(others.length > 0 && { otherTasks: others.slice(0, MOST_RESULTS).map(({ metadata }) => keyOf(metadata)) }),
    ...(omitted > 0 && { omitted }),
    task: keyOf(lead.metadata),
    phase: phaseOf(lead),
    finished: lead.status?.finishedAt !== undefined,
    message: joinMessages(messages),
    homes: worstFirst(homes),
  };
}
