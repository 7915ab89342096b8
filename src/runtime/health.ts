import { fastify, type FastifyInstance, type FastifyRequest } from "fastify";
import type { Address } from "./address.ts";
import type { Metrics } from "./metrics.ts";

export function addHealthRoutes(app: FastifyInstance, isReady: () => boolean): void {
  app.get("/healthz", () => "ok\n");
  app.get("/readyz", (_request, reply) => (isReady() ? "ok\n" : reply.code(503).send("starting\n")));
}

export function addMetricsRoute(
  app: FastifyInstance,
  metrics: Metrics,
  preHandler?: (request: FastifyRequest) => Promise<void>,
): void {
  app.get("/metrics", { preHandler }, async (_request, reply) =>
    reply.type(metrics.contentType).send(await metrics.render()),
  );
}

/** The plain HTTP port of the operator and the agent. */
export async function serveHealth(address: Address, metrics: Metrics, isReady: () => boolean): Promise<void> {
  const app = fastify();
  addHealthRoutes(app, isReady);
  addMetricsRoute(app, metrics);
  await app.listen(address);
}
