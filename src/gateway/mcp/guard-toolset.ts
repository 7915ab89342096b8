import { z } from "zod";
import { MAX_SHARDS } from "../../api/model-placement.ts";
import type { Evidence } from "../guard/evidence.ts";
import type { Verdict } from "../guard/finding.ts";
import { auditHeadroom } from "../guard/headroom.ts";
import { synthesiseLaunch } from "../guard/launch.ts";
import { detectLockFailure } from "../guard/locking.ts";
import { planSplit } from "../guard/split.ts";
import { defineTool, LOOKS, type Tool, type ToolContext } from "./tool.ts";

const input = z.strictObject({
  model: z.string().optional(),
  code_content: z.string().describe("In place of model: a llama.cpp command or llama-cpp-python code.").optional(),
  node: z.string().max(253).optional(),
  device: z.string().max(128).optional(),
});

// Every client pays for each listed field in every conversation, so docs/guard.md has the rest.
const verdict = z.looseObject({ findings: z.array(z.unknown()) });

/** A paste may name a Hugging Face repository, whose header is then read. */
const annotations = { ...LOOKS, openWorldHint: true };

const judge = async (
  { code_content: code, ...question }: z.infer<typeof input>,
  { caller, services }: ToolContext,
  decide: (evidence: Evidence) => Verdict,
): Promise<z.infer<typeof verdict>> => ({ ...(await services.guard.judge(caller, { ...question, code }, decide)) });

const auditMemoryHeadroom = defineTool({
  name: "audit_memory_headroom",
  description:
    "Whether a model or pasted command fits in GPU, unified and host memory. Findings have figures and a fix.",
  annotations,
  input,
  output: verdict,
  run: (question, context) => judge(question, context, auditHeadroom),
});

const planTensorSplit = defineTool({
  name: "plan_tensor_split",
  description: "The best split of layers over devices. Checks and corrects `proportions` or a pasted split.",
  annotations,
  input: input.extend({
    proportions: z
      .array(z.number().min(0).max(1e12))
      .max(MAX_SHARDS)
      .refine((shares) => shares.some(Boolean), "At least one must be above 0")
      .optional(),
  }),
  output: verdict,
  run: ({ proportions, ...question }, context) => judge(question, context, (found) => planSplit(found, proportions)),
});

const detectMmapLockFailure = defineTool({
  name: "detect_mmap_lock_failure",
  description: "Finds mmap switched off, an mlock that failed or cannot succeed, and weights dropped from RAM.",
  annotations,
  input,
  output: verdict,
  run: (question, context) => judge(question, context, detectLockFailure),
});

const synthesizeLaunchArgs = defineTool({
  name: "synthesize_launch_args",
  description:
    "A quoted llama-server command that fits a node's build and hardware, with any RPC workers. Runs nothing.",
  annotations,
  input,
  output: verdict,
  run: (question, context) => judge(question, context, synthesiseLaunch),
});

export const GUARD_TOOLSET: readonly Tool[] = [
  auditMemoryHeadroom,
  planTensorSplit,
  detectMmapLockFailure,
  synthesizeLaunchArgs,
];
