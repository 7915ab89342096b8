import type { FastifyReply } from "fastify";
import type { Caller } from "./auth/authenticator.ts";

declare module "fastify" {
  interface FastifyRequest {
    /** Set on every route but the health checks. */
    caller: Caller;
  }
}

/** Aborts if the client goes before its answer is complete. */
export function whenAbandoned({ raw }: FastifyReply): AbortSignal {
  const abandoned = new AbortController();
  if (raw.destroyed) abandoned.abort();
  raw.once("close", () => raw.writableFinished || abandoned.abort());
  return abandoned.signal;
}
