import { z } from "zod";
import { switchHistorySchema } from "../services/history.ts";
import { scope } from "./arguments.ts";
import { defineTool, LOOKS, type Tool } from "./tool.ts";

const getSwitchHistory = defineTool({
  name: "get_switch_history",
  description: "Recent swaps, each with its cause, the time of each phase, and whether the weights came from RAM.",
  annotations: LOOKS,
  input: scope.extend({ limit: z.int().min(1).max(200).default(20) }),
  output: switchHistorySchema,
  run: ({ limit, ...within }, { caller, services }) => services.history.switches(caller, within, limit),
});

export const MEMORY_TOOLSET: readonly Tool[] = [getSwitchHistory];
