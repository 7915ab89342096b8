import { once } from "node:events";
import type { ClientRequest, IncomingMessage, ServerResponse } from "node:http";

/** Aborts if the client goes before its answer is complete. */
export function abortOnAbandon(response: ServerResponse): AbortController {
  const abandoned = new AbortController();
  if (response.destroyed) abandoned.abort();
  response.once("close", () => response.writableFinished || abandoned.abort());
  return abandoned;
}

export async function responseTo(outgoing: ClientRequest): Promise<IncomingMessage> {
  const [response] = (await once(outgoing, "response")) as [IncomingMessage];
  // From here on, a failure reaches the caller through the response.
  outgoing.on("error", () => undefined);
  return response;
}
