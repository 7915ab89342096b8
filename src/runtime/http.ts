import { once } from "node:events";
import type { ClientRequest, IncomingMessage, ServerResponse } from "node:http";

/** Calls back once, when the answer is complete or its client has gone. */
export function whenOver(response: ServerResponse, listener: () => void): void {
  const { socket } = response.req;
  const finish = (): void => {
    for (const emitter of [response, socket]) emitter.off("close", finish);
    listener();
  };
  if (response.destroyed || socket.destroyed) listener();
  // A pipelined response that still waits for its turn is not told when the connection goes.
  else for (const emitter of response.socket ? [response] : [response, socket]) emitter.once("close", finish);
}

/** Aborts if the client goes before its answer is complete. */
export function abortOnAbandon(response: ServerResponse): AbortController {
  const abandoned = new AbortController();
  whenOver(response, () => response.writableFinished || abandoned.abort());
  return abandoned;
}

export async function responseTo(outgoing: ClientRequest): Promise<IncomingMessage> {
  const [response] = (await once(outgoing, "response")) as [IncomingMessage];
  // From here on, a failure reaches the caller through the response.
  outgoing.on("error", () => undefined);
  return response;
}
