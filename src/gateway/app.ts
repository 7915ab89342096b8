import { fastify, LogController, type FastifyBaseLogger, type FastifyInstance } from "fastify";
import { BerthError } from "../api/errors.ts";
import { INFERENCE_PATHS, MAX_BODY_BYTES } from "../rpc/inference.ts";
import { addHealthRoutes, addMetricsRoute } from "../runtime/health.ts";
import type { Authenticator, Caller } from "./auth/authenticator.ts";
import { errorBody, errorHeaders, toRefusal } from "./errors.ts";
import { addInferenceRoutes, type InferenceOptions } from "./inference/routes.ts";
import { limitBodyMemory, limitConnections } from "./limits.ts";
import { addMcpRoutes, type McpRouteOptions } from "./mcp/routes.ts";
import { addOriginPolicy } from "./origins.ts";

declare module "fastify" {
  interface FastifyRequest {
    /** Set on every route but the health checks. */
    caller: Caller;
  }
}

export interface GatewayParts extends InferenceOptions, McpRouteOptions {
  authenticator: Authenticator;
  allowedOrigins: readonly string[];
  maxConnections: number;
  maxBodyMemory: number;
  log: FastifyBaseLogger;
  isReady: () => boolean;
}

/** For receiving a request. Its answer may take as long as it needs. */
const RECEIVE_TIMEOUT_MS = 300_000;
/** Until its headers are in, a connection has shown no token. */
const HEADERS_TIMEOUT_MS = 10_000;

export function buildGateway(parts: GatewayParts): FastifyInstance {
  const app = fastify({
    loggerInstance: parts.log,
    logController: new LogController({ disableRequestLogging: true }),
    bodyLimit: MAX_BODY_BYTES,
    requestTimeout: RECEIVE_TIMEOUT_MS,
    http: { headersTimeout: HEADERS_TIMEOUT_MS, connectionsCheckingInterval: 1000 },
    // A request on a connection that was open before the gateway began to stop is still answered.
    return503OnClosing: false,
    routerOptions: { ignoreTrailingSlash: true, ignoreDuplicateSlashes: true },
  });
  // Bodies reach the engine as they came, and `curl -d` works without a content type.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, (_request, body, done) => done(null, body));
  app.setErrorHandler((error, request, reply) => {
    const refusal = toRefusal(error);
    // Closing under a client that is still sending would hide the refusal behind a broken pipe.
    reply.removeHeader("connection");
    if (refusal.code === "internal") request.log.error({ err: error }, "request failed");
    return reply.code(refusal.status).headers(errorHeaders(refusal)).type("application/json").send(errorBody(refusal));
  });
  limitConnections(app, parts.maxConnections);
  addOriginPolicy(app, parts.allowedOrigins);
  addHealthRoutes(app, parts.isReady);

  void app.register((authenticated, _options, done) => {
    authenticated.decorateRequest("caller");
    authenticated.addHook("onRequest", async (request) => {
      if (!parts.isReady())
        throw new BerthError(
          "cluster_unreachable",
          "The gateway is starting, and waits for Kubernetes or the operator.",
        );
      request.caller = await parts.authenticator.authenticate(request.headers);
    });
    limitBodyMemory(authenticated, parts.maxBodyMemory);
    authenticated.setNotFoundHandler(({ method, url }) => {
      const routes = `POST ${Object.keys(INFERENCE_PATHS).join(", ")} and /mcp; GET /v1/models`;
      throw new BerthError(
        "not_found",
        `There is no route ${method} ${url.split("?")[0] ?? ""}. There are: ${routes}.`,
      );
    });
    addInferenceRoutes(authenticated, parts);
    addMcpRoutes(authenticated, parts);
    // The labels name every namespace's models.
    addMetricsRoute(authenticated, parts.metrics, ({ caller }) => parts.services.directory.requireFullView(caller));
    done();
  });
  return app;
}
