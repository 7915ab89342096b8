import type { Socket } from "node:net";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { BerthError } from "../api/errors.ts";
import { formatBytes } from "../api/units.ts";
import { MAX_BODY_BYTES } from "../rpc/inference.ts";
import { whenOver } from "../runtime/http.ts";

/** Room for the connections that are being told of the limit. Beyond it they are closed unanswered. */
const REFUSAL_HEADROOM = 256;

const busy = (cause: string): BerthError => new BerthError("gateway_busy", `${cause}. Try again shortly.`);

export function limitConnections(app: FastifyInstance, most: number): void {
  const admitted = new Set<Socket>();
  app.server.maxConnections = most + REFUSAL_HEADROOM;
  app.server.on("connection", (socket) => {
    if (admitted.size >= most) return;
    admitted.add(socket);
    socket.once("close", () => admitted.delete(socket));
  });
  app.addHook("onRequest", ({ socket }, reply, done) => {
    if (admitted.has(socket)) return done();
    reply.raw.shouldKeepAlive = false;
    done(busy(`The gateway has its limit of ${most} connections open (--max-connections)`));
  });
}

/** A request's body stays in memory until it is answered, and a full queue of large ones would not fit. */
export function limitBodyMemory(app: FastifyInstance, mostBytes: number): void {
  const held = new Map<FastifyRequest, number>();
  let totalBytes = 0;
  const hold = (request: FastifyRequest, bytes: number): void => {
    totalBytes += bytes - (held.get(request) ?? 0);
    if (bytes > 0) held.set(request, bytes);
    else held.delete(request);
  };
  app.addHook("onRequest", (request, { raw }, done) => {
    const { "transfer-encoding": chunked, "content-length": length = 0 } = request.headers;
    const bytes = chunked ? MAX_BODY_BYTES : Number(length);
    // One that is too large is refused for that, unread.
    if (bytes === 0 || bytes > MAX_BODY_BYTES) return done();
    if (totalBytes > 0 && totalBytes + bytes > mostBytes)
      return done(busy(`The requests in progress fill the gateway's ${formatBytes(mostBytes)} (--max-body-memory)`));
    hold(request, bytes);
    whenOver(raw, () => hold(request, 0));
    done();
  });
  // A chunked body was given room for the largest that there can be.
  app.addHook("preValidation", (request, _reply, done) => {
    if (held.has(request) && Buffer.isBuffer(request.body)) hold(request, request.body.length);
    done();
  });
}
