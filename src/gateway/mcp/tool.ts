import type { z } from "zod";
import type { Caller } from "../auth/authenticator.ts";
import type { Services } from "../services/services.ts";
import type { Patience } from "../services/tasks.ts";

export interface ToolContext {
  caller: Caller;
  services: Services;
  patience: Patience;
}

export interface Tool<Input extends z.ZodObject = z.ZodObject, Output extends z.ZodObject = z.ZodObject> {
  name: string;
  description: string;
  /** All four are stated, because MCP's defaults are the most alarming. */
  annotations: { readOnlyHint: boolean; destructiveHint: boolean; idempotentHint: boolean; openWorldHint: boolean };
  input: Input;
  output: Output;
  run(input: z.infer<Input>, context: ToolContext): Promise<z.infer<Output>>;
  /** Whether a result tells of work that failed. */
  isFailure?(output: z.infer<Output>): boolean;
}

export const defineTool = <Input extends z.ZodObject, Output extends z.ZodObject>(tool: Tool<Input, Output>): Tool =>
  tool;

export const LOOKS = { readOnlyHint: true, destructiveHint: false, idempotentHint: true, openWorldHint: false };
export const CHANGES = { ...LOOKS, readOnlyHint: false };
export const DESTROYS = { ...CHANGES, destructiveHint: true };

/** The reason with which `patience.signal` aborts when time ran out, and not because the client went. */
export const OUT_OF_PATIENCE = Symbol("out of patience");
