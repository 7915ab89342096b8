import { z } from "zod";

const conditionSchema = z.object({
  type: z.string().describe("What the condition is about."),
  status: z.enum(["True", "False", "Unknown"]).describe("Whether it holds."),
  reason: z.string().describe("The cause, as one word for programs."),
  message: z.string().describe("The cause and its fix, for people."),
  lastTransitionTime: z.string().meta({ format: "date-time" }).describe("When the status last changed."),
  observedGeneration: z.int().describe("The generation that this was decided for."),
});

export const conditionsSchema = z
  .array(conditionSchema)
  .meta({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] });

export type Condition = z.infer<typeof conditionSchema>;

export interface Verdict {
  type: string;
  holds: boolean;
  reason: string;
  message: string;
}

export const findCondition = (object: { status?: { conditions?: Condition[] } }, type: string): Condition | undefined =>
  object.status?.conditions?.find((condition) => condition.type === type);

/** Turns verdicts into conditions, keeping the transition time of each that did not flip. */
export function toConditions(
  object: { metadata: { generation: number }; status?: { conditions?: Condition[] } },
  verdicts: Verdict[],
  now: Date,
): Condition[] {
  return verdicts.map(({ type, holds, reason, message }) => {
    const status = holds ? "True" : "False";
    const previous = findCondition(object, type);
    const lastTransitionTime = previous?.status === status ? previous.lastTransitionTime : toTimestamp(now);
    return { type, status, reason, message, lastTransitionTime, observedGeneration: object.metadata.generation };
  });
}

export const toTimestamp = (date: Date): string => date.toISOString().replace(/\.\d+Z$/, "Z");
