import type { FastifyInstance } from "fastify";
import { BerthError } from "../api/errors.ts";

const LOOPBACK_ORIGIN = /^https?:\/\/(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/;

/** Lets pages of the allowed origins call the gateway from a browser. They still need a token. */
export function addOriginPolicy(app: FastifyInstance, allowedOrigins: readonly string[]): void {
  app.addHook("onRequest", (request, reply, done): void => {
    const { origin, "access-control-request-headers": headers = "" } = request.headers;
    if (origin === undefined) return done();
    if (!LOOPBACK_ORIGIN.test(origin) && !allowedOrigins.includes(origin)) {
      // MCP demands a refusal. Elsewhere a browser enforces the missing header, and desktop clients send origins of their own.
      if (request.routeOptions.url !== "/mcp") return done();
      request.log.warn({ origin }, "refused an origin; --allow-origin would allow it");
      return done(
        new BerthError(
          "forbidden",
          `The origin ${origin} is not allowed. An administrator can add it with --allow-origin.`,
        ),
      );
    }
    // On the raw response, because streams bypass Fastify's headers.
    reply.raw.setHeader("access-control-allow-origin", origin).setHeader("vary", "origin");
    if (request.method !== "OPTIONS") return done();
    void reply
      .code(204)
      .headers({ "access-control-allow-methods": "GET, POST", "access-control-allow-headers": headers })
      .send();
  });
}
