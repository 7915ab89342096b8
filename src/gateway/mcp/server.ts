import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import type { RequestHandlerExtra } from "@modelcontextprotocol/sdk/shared/protocol.js";
import {
  CallToolRequestSchema,
  ErrorCode,
  ListToolsRequestSchema,
  McpError,
  type CallToolResult,
  type ServerNotification,
  type ServerRequest,
  type Tool as ListedTool,
} from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import { z } from "zod";
import { BerthError } from "../../api/errors.ts";
import type { Caller } from "../auth/authenticator.ts";
import { toRefusal } from "../errors.ts";
import type { Services } from "../services/services.ts";
import { OUT_OF_PATIENCE, type Tool } from "./tool.ts";

type Extra = RequestHandlerExtra<ServerRequest, ServerNotification>;

export interface McpOptions {
  version: string;
  services: Services;
  tools: readonly Tool[];
  onCall(call: { tool: string; caller: Caller; outcome: string }): void;
}

/** Clients give up at 60 s, progress or not. This leaves time to answer within the 45 s that the tools promise. */
const PATIENCE_MS = 43_000;

const INSTRUCTIONS =
  "Berth serves more models than fit in GPU memory, swapping them in on request, so chat_completion needs no load_model first. " +
  "Long work returns within 45 s with a task; give that to get_task until it is finished.";

/** The one adapter from tool records to the SDK. It returns a factory, since stateless MCP needs a server per request. */
export function mcpServerFactory(options: McpOptions): (caller: Caller) => McpServer {
  const listed = options.tools.map(describeTool);
  // Each server would otherwise build a validator of its own, which costs more than most calls do.
  const jsonSchemaValidator = new AjvJsonSchemaValidator();
  return (caller) => {
    const mcp = new McpServer(
      { name: "berth", version: options.version },
      { capabilities: { tools: {} }, instructions: INSTRUCTIONS, jsonSchemaValidator },
    );
    mcp.server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: listed }));
    mcp.server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) => {
      const tool = options.tools.find(({ name }) => name === params.name);
      if (!tool) throw new McpError(ErrorCode.InvalidParams, `There is no tool "${params.name}".`);
      return callTool(tool, params.arguments ?? {}, caller, extra, options);
    });
    return mcp;
  };
}

function describeTool({ name, description, annotations, input, output }: Tool): ListedTool {
  const toJsonSchema = (schema: z.ZodObject): ListedTool["inputSchema"] => {
    const jsonSchema = z.toJSONSchema(schema, {
      io: "input",
      override: ({ jsonSchema: part }) => {
        delete part["x-kubernetes-validations"];
        if (part.maximum === Number.MAX_SAFE_INTEGER) delete part.maximum;
      },
    });
    delete jsonSchema.$schema;
    return jsonSchema as ListedTool["inputSchema"];
  };
  return { name, description, annotations, inputSchema: toJsonSchema(input), outputSchema: toJsonSchema(output) };
}

async function callTool(
  tool: Tool,
  args: unknown,
  caller: Caller,
  extra: Extra,
  options: McpOptions,
): Promise<CallToolResult> {
  const waiting = new AbortController();
  const timer = setTimeout(() => waiting.abort(OUT_OF_PATIENCE), PATIENCE_MS);
  extra.signal.addEventListener("abort", () => waiting.abort());
  let progress = 0;
  const onProgress = (message: string): void => {
    const progressToken = extra._meta?.progressToken;
    if (progressToken === undefined) return;
    // A client that has gone needs no progress.
    extra
      .sendNotification({ method: "notifications/progress", params: { progressToken, progress: ++progress, message } })
      .catch(() => undefined);
  };
  try {
    const input = tool.input.safeParse(args);
    if (!input.success)
      throw new BerthError("invalid_request", z.prettifyError({ issues: input.error.issues.slice(0, 10) }));
    const output = await tool.run(input.data, {
      caller,
      services: options.services,
      patience: { signal: waiting.signal, onProgress },
    });
    const isError = tool.isFailure?.(output) ?? false;
    options.onCall({ tool: tool.name, caller, outcome: isError ? "task_failed" : "ok" });
    return { content: [{ type: "text", text: JSON.stringify(output) }], structuredContent: output, isError };
  } catch (error) {
    const { code, message } = toRefusal(error);
    options.onCall({ tool: tool.name, caller, outcome: code });
    return { content: [{ type: "text", text: message }], isError: true };
  } finally {
    clearTimeout(timer);
  }
}
