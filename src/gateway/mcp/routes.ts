import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import type { FastifyInstance } from "fastify";
import { BerthError } from "../../api/errors.ts";
import { whenOver } from "../../runtime/http.ts";
import type { Metrics } from "../../runtime/metrics.ts";
import { parseJson } from "../json.ts";
import type { Services } from "../services/services.ts";
import { GUARD_TOOLSET } from "./guard-toolset.ts";
import { MEMORY_TOOLSET } from "./memory-toolset.ts";
import { MODELS_TOOLSET } from "./models-toolset.ts";
import { mcpServerFactory } from "./server.ts";

export interface McpRouteOptions {
  version: string;
  services: Services;
  metrics: Metrics;
}

/** A chat of 6,000 messages fits. A tool's schema describes every bad value, so their number must be small. */
const MAX_VALUES = 20_000;

/** MCP over Streamable HTTP, with no sessions: any replica can take any call. */
export function addMcpRoutes(app: FastifyInstance, { version, services, metrics }: McpRouteOptions): void {
  const calls = metrics.counter("mcp_tool_calls_total", "MCP tool calls, by how they ended.", ["tool", "outcome"]);
  const createServer = mcpServerFactory({
    version,
    services,
    tools: [...MODELS_TOOLSET, ...MEMORY_TOOLSET, ...GUARD_TOOLSET],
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
    const message = parseJson(request.body, MAX_VALUES);
    const server = createServer(request.caller);
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    whenOver(reply.hijack().raw, () => void server.close());
    await server.connect(transport);
    await transport.handleRequest(request.raw, reply.raw, message);
  });
}
