import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import type { FastifyInstance } from "fastify";
import { BerthError } from "../../api/errors.ts";
import type { Metrics } from "../../runtime/metrics.ts";
import { parseJson } from "../json.ts";
import type { Services } from "../services/services.ts";
import { MODELS_TOOLSET } from "./models-toolset.ts";
import { mcpServerFactory } from "./server.ts";

export interface McpRouteOptions {
  version: string;
  services: Services;
  metrics: Metrics;
}

/** MCP over Streamable HTTP, with no sessions: any replica can take any call. */
export function addMcpRoutes(app: FastifyInstance, { version, services, metrics }: McpRouteOptions): void {
  const calls = metrics.counter("mcp_tool_calls_total", "MCP tool calls, by how they ended.", ["tool", "outcome"]);
  const createServer = mcpServerFactory({
    version,
    services,
    tools: MODELS_TOOLSET,
    onCall({ tool, caller, outcome }) {
      calls.inc({ tool, outcome });
      app.log.info({ tool, user: caller.user.username, outcome }, "tool call");
    },
  });

  app.all<{ Body: Buffer | undefined }>("/mcp", async (request, reply) => {
    if (request.method !== "POST") {
      reply.header("allow", "POST");
      throw new BerthError(
        "method_not_allowed",
        "This MCP endpoint is stateless Streamable HTTP, and takes POST only.",
      );
    }
    const message = parseJson(request.body);
    const server = createServer(request.caller);
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    reply.hijack().raw.once("close", () => void server.close());
    await server.connect(transport);
    await transport.handleRequest(request.raw, reply.raw, message);
  });
}
