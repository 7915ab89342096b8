import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer, type Server } from "node:https";
import type { TLSSocket } from "node:tls";
import { BerthError, messageOf, toBerthError } from "../api/errors.ts";
import { formatDuration } from "../api/units.ts";
import { identityOf, type Identity } from "../rpc/identity.ts";
import {
  encodeError,
  ERROR_FIELD,
  HOME_HEADER,
  isInferencePath,
  MAX_BODY_BYTES,
  MODEL_HEADER,
  OUTPUT_HEADER,
} from "../rpc/inference.ts";
import type { Keyring } from "../rpc/keyring.ts";
import type { Address } from "../runtime/address.ts";
import { abortOnAbandon } from "../runtime/http.ts";
import { pause } from "../runtime/time.ts";
import type { EngineRun } from "./engines/engine-run.ts";
import type { Node } from "./node.ts";
import { relay } from "./relay.ts";
import { acceptTunnel } from "./splits/tunnel.ts";

/** What a chat template may add to a request, such as a default system prompt or instructions for tools. */
const TEMPLATE_TOKENS = 256;
/** A dying engine's socket closes a moment before its end is known. */
const OBITUARY_WAIT_MS = 1000;

/** The only way to an engine: the gateway's requests, each under a lease, and other agents' tunnels to their shards. */
export async function serveInference(
  node: Node,
  address: Address,
  keyring: Keyring,
  stallTimeoutMs: number,
): Promise<Server> {
  const callers = new WeakMap<object, Identity>();
  const server = createServer(
    { ...keyring.current, requestCert: true, keepAliveTimeout: 120_000 },
    (request, response) => {
      if (callers.get(request.socket)?.role !== "gateway") return void request.socket.destroy();
      answer(node, request, response, stallTimeoutMs).catch((error: unknown) => refuse(response, toBerthError(error)));
    },
  );
  keyring.changes.subscribe(() => server.setSecureContext(keyring.current));
  server.prependListener("secureConnection", (socket: TLSSocket) => {
    const caller = identityOf(socket.getPeerCertificate());
    if (caller && caller.role !== "operator") callers.set(socket, caller);
    else socket.destroy();
  });
  server.on("upgrade", (request: IncomingMessage, socket: TLSSocket) => {
    const caller = callers.get(socket);
    if (caller?.role === "agent") acceptTunnel(request, socket, (ticket) => node.lender.portFor(ticket, caller.node));
    else socket.destroy();
  });
  await once(server.listen(address), "listening");
  return server;
}

async function answer(
  node: Node,
  request: IncomingMessage,
  response: ServerResponse,
  stallTimeoutMs: number,
): Promise<void> {
  const { url: path = "", headers } = request;
  if (request.method !== "POST" || !isInferencePath(path))
    throw new BerthError("not_found", `${path} is not an inference route.`);
  if (!(Number(headers["content-length"]) <= MAX_BODY_BYTES))
    throw new BerthError("request_too_large", "The body is too large.");
  const abandoned = abortOnAbandon(response);
  const body = await bodyOf(request);

  // No token is shorter than a byte, which bounds the prompt without asking the engine.
  const beyondPrompt = TEMPLATE_TOKENS + Number(headers[OUTPUT_HEADER] ?? Infinity);
  const recount = async ({ process }: EngineRun): Promise<number> =>
    (await process.countTokens(body.toString(), abandoned.signal)) + beyondPrompt;
  const lease = await node.acquire(String(headers[MODEL_HEADER]), String(headers[HOME_HEADER]), {
    tokens: body.length + beyondPrompt,
    recount: Number.isFinite(beyondPrompt) ? recount : undefined,
    signal: abandoned.signal,
  });
  const stalled = (): BerthError =>
    new BerthError(
      "answer_cut",
      `The answer was cut: it did not move for ${formatDuration(stallTimeoutMs)} (--stall-timeout).`,
    );
  const stall = setTimeout(() => abandoned.abort(stalled()), stallTimeoutMs);
  try {
    const upstream = await lease.run.process.post(path, body, abandoned.signal);
    response.writeHead(upstream.statusCode ?? 502, {
      "content-type": upstream.headers["content-type"] ?? "application/json",
      trailer: ERROR_FIELD,
    });
    // A client that has stopped reading must not keep its lease once the engine is gone.
    lease.cut.addEventListener("abort", () => upstream.destroy());
    await relay(upstream, response, () => stall.refresh());
    response.end();
  } catch (error) {
    if (abandoned.signal.aborted) throw toBerthError(abandoned.signal.reason);
    await pause(OBITUARY_WAIT_MS, lease.cut);
    throw toBerthError(lease.cut.reason ?? `The engine dropped the connection (${messageOf(error)}).`, "engine_failed");
  } finally {
    clearTimeout(stall);
    lease.release();
  }
}

async function bodyOf(request: IncomingMessage): Promise<Buffer> {
  const chunks: Buffer[] = [];
  await once(
    request.on("data", (chunk: Buffer) => chunks.push(chunk)),
    "end",
  );
  return Buffer.concat(chunks);
}

function refuse(response: ServerResponse, error: BerthError): void {
  const field = { [ERROR_FIELD]: encodeError(error) };
  if (response.headersSent) response.addTrailers(field);
  else response.writeHead(error.status, field);
  response.end();
}
