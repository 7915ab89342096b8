import { z } from "zod";
import { duration, objectName } from "../../api/fields.ts";
import { contextLengthSchema, kvCacheSchema, sourceSchema } from "../../api/model-placement.ts";
import { keyOf } from "../../api/resource.ts";
import { chat, chatReplySchema } from "../services/chat.ts";
import { clusterDetailsSchema, modelListSchema, statusSchema } from "../services/views.ts";
import { model, node, scope } from "./arguments.ts";
import { anyTaskResultSchema, awaitTasks, hasFailed, taskResultSchema } from "./task-result.ts";
import { CHANGES, defineTool, DESTROYS, LOOKS, OUT_OF_PATIENCE, type Tool, type ToolContext } from "./tool.ts";

const task = z.string().max(512).describe("namespace/name, as another tool returned it.");

const listModels = defineTool({
  name: "list_models",
  description:
    "Every model with its family, quantisation, size, context and phase, and model files that have no placement.",
  annotations: LOOKS,
  input: scope,
  output: modelListSchema,
  run: (input, { caller, services }) => services.overview.listModels(caller, input),
});

const getStatus = defineTool({
  name: "get_status",
  description: "What is loaded where, what is waiting and why, and what is unhealthy. Start here.",
  annotations: LOOKS,
  input: scope,
  output: statusSchema,
  run: (input, { caller, services }) => services.overview.status(caller, input),
});

const getClusterDetails = defineTool({
  name: "get_cluster_details",
  description: "Nodes with their address, devices, memory and load, and each model's homes with their layer ranges.",
  annotations: LOOKS,
  input: scope,
  output: clusterDetailsSchema,
  run: (input, { caller, services }) => services.overview.clusterDetails(caller, input),
});

const loadModel = defineTool({
  name: "load_model",
  description:
    "Load a model, keeping others where they fit. It first creates or updates the placement, and resumes a suspended one.",
  annotations: { ...CHANGES, openWorldHint: true },
  input: z.strictObject({
    model,
    source: sourceSchema
      .describe("Needed for a new model: hf://OWNER/REPO[:QUANT], https://… or file:///….")
      .optional(),
    context_length: contextLengthSchema.describe("Tokens that one request may use.").optional(),
    kv_cache: kvCacheSchema.optional(),
    node,
  }),
  output: taskResultSchema,
  isFailure: hasFailed,
  async run(input, context) {
    const edit = { source: input.source, contextLength: input.context_length, kvCache: input.kv_cache };
    const load = await context.services.changes.load(context.caller, input.model, edit, input.node);
    const result = await awaitTasks([load.task], context);
    // A mistaken edit must not leave a working model broken for everyone.
    const isUndone = hasFailed(result) && (await load.undo());
    return isUndone ? { ...result, message: `${result.message} The placement is back as it was.` } : result;
  },
});

const switchModel = defineTool({
  name: "switch_model",
  description:
    "Make a model the active one on its devices; other unpinned models there go back to RAM. Reports swap time, tokens/s and whether RAM was hit.",
  annotations: CHANGES,
  input: z.strictObject({
    model,
    keep_alive: duration.describe("How long it stays loaded when idle, such as 2h.").optional(),
    node,
  }),
  output: taskResultSchema,
  isFailure: hasFailed,
  async run(input, context) {
    const options = { keepAlive: input.keep_alive, node: input.node };
    return awaitTasks([await context.services.changes.switchTo(context.caller, input.model, options)], context);
  },
});

const unloadModel = defineTool({
  name: "unload_model",
  description:
    "Free a model's memory once its answers finish. Without `model`, every unpinned model. Succeeds when nothing is loaded.",
  annotations: DESTROYS,
  input: z.strictObject({
    model: model.optional(),
    force: z.boolean().describe("Cut answers in progress.").optional(),
    node,
  }),
  output: taskResultSchema,
  isFailure: hasFailed,
  run: async ({ model, ...options }, context) =>
    awaitTasks(await context.services.changes.unload(context.caller, model, options), context),
});

const removeModel = defineTool({
  name: "remove_model",
  description: "Delete a model's placement. Its files stay.",
  annotations: DESTROYS,
  input: z.strictObject({ model }),
  output: z.object({ removed: z.string().describe("The ModelPlacement, as namespace/name.") }),
  run: async ({ model }, { caller, services }) => ({ removed: await services.changes.remove(caller, model) }),
});

/** A load goes on under a task that the client can follow, if the caller may create one. */
async function explainSilence(
  model: string,
  { caller, services }: ToolContext,
): Promise<{ note: string; task?: string }> {
  const name = services.directory.nameFor(caller, await services.directory.find(caller, model));
  const { resident } = await services.overview.status(caller, {});
  if (resident.some((home) => home.model === name && home.phase === "Resident")) {
    return {
      note: "The model is loaded, but was busy or still reading the prompt. Send less, or use /v1/chat/completions, which waits longer.",
    };
  }
  const load = await services.changes.load(caller, model, {}).catch(() => undefined);
  return {
    note: "The model did not load in time. get_status says what holds its memory.",
    task: load && keyOf(load.task.metadata),
  };
}

const chatCompletion = defineTool({
  name: "chat_completion",
  description:
    "Ask a model, swapping it in if need be. Without `model`, the only loaded one. After 45 s it returns what has been said.",
  annotations: { ...CHANGES, idempotentHint: false },
  input: z.strictObject({
    messages: z.array(z.object({ role: z.enum(["system", "user", "assistant"]), content: z.string() })).min(1),
    model: model.optional(),
    max_tokens: z.int().min(1).default(2000),
    temperature: z.number().min(0).optional(),
    top_p: z.number().min(0).max(1).optional(),
    top_k: z.int().min(0).optional(),
    stop: z.union([z.string(), z.array(z.string())]).optional(),
    repetition_penalty: z.number().positive().optional(),
  }),
  output: chatReplySchema.extend({
    model: z.string(),
    note: z.string().describe("Why nothing was said in time.").optional(),
    task: z
      .string()
      .describe("Set if the model was not ready in time. Follow it with get_task, then ask again.")
      .optional(),
  }),
  async run({ repetition_penalty, stop, ...input }, context) {
    const { caller, services, patience } = context;
    const model = input.model ?? (await services.overview.onlyResident(caller));
    const request = {
      ...input,
      model,
      repeat_penalty: repetition_penalty,
      stop: typeof stop === "string" ? [stop] : stop,
    };
    const reply = await chat(services.inference, caller, request, patience.signal);
    const hasWaitedInVain = patience.signal.reason === OUT_OF_PATIENCE && reply.content === "" && !reply.reasoning;
    return { model, ...reply, ...(hasWaitedInVain && (await explainSilence(model, context))) };
  },
});

const cordonNode = defineTool({
  name: "cordon_node",
  description:
    "Move models off a node and keep new ones away, or let them back. A model with nowhere else to go stops serving.",
  annotations: DESTROYS,
  input: z.strictObject({ node: objectName, cordoned: z.boolean() }),
  output: z.object({
    node: z.string(),
    cordoned: z.boolean(),
    models: z.array(z.string()).describe("The models that had a home there."),
  }),
  run: async (input, { caller, services }) => ({
    ...input,
    models: await services.changes.cordon(caller, input.node, input.cordoned),
  }),
});

const getTask = defineTool({
  name: "get_task",
  description: "A task's progress or result. Waits up to 45 s for it to finish.",
  annotations: LOOKS,
  input: z.strictObject({ task }),
  output: anyTaskResultSchema,
  isFailure: hasFailed,
  run: async ({ task }, context) => awaitTasks([await context.services.tasks.get(context.caller, task)], context),
});

const cancelTask = defineTool({
  name: "cancel_task",
  description: "Cancel a task that has not finished, by deleting it.",
  annotations: DESTROYS,
  input: z.strictObject({ task }),
  output: z.object({ task: z.string(), cancelled: z.boolean().describe("False if it had finished, or was gone.") }),
  run: ({ task }, { caller, services }) => services.tasks.cancel(caller, task),
});

export const MODELS_TOOLSET: readonly Tool[] = [
  listModels,
  getStatus,
  getClusterDetails,
  loadModel,
  switchModel,
  unloadModel,
  removeModel,
  chatCompletion,
  cordonNode,
  getTask,
  cancelTask,
];
