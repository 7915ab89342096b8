import { request, type IncomingMessage } from "node:http";
import { connect, type Socket } from "node:net";
import { responseTo } from "../../runtime/http.ts";

/** The engine drops a connection that has been silent for five seconds. */
const SPARE_MS = 3000;

/**
 * HTTP to an engine's Unix socket. llama-server closes a connection after each streamed answer and after a hundred
 * others, without notice. So none is used twice, and the next is opened when an answer ends, ahead of its request.
 */
export class EngineSocket {
  private spare?: { socket: Socket; openedAt: number };

  constructor(readonly path: string) {}

  post(path: string, body: Buffer | string, signal: AbortSignal): Promise<IncomingMessage> {
    const headers = [
      "host",
      "engine",
      "content-type",
      "application/json",
      "content-length",
      String(Buffer.byteLength(body)),
    ];
    const outgoing = request({ createConnection: () => this.take(), path, method: "POST", headers });
    const abort = (): void => void outgoing.destroy(signal.reason as Error);
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort);
    outgoing.once("close", () => {
      signal.removeEventListener("abort", abort);
      this.openSpare();
    });
    return responseTo(outgoing.end(body));
  }

  private take(): Socket {
    const { socket, openedAt = -Infinity } = this.spare ?? {};
    this.spare = undefined;
    if (socket?.writable && performance.now() - openedAt < SPARE_MS) return socket;
    socket?.destroy();
    return connect(this.path);
  }

  private openSpare(): void {
    this.spare ??= { socket: connect(this.path).on("error", () => undefined), openedAt: performance.now() };
  }
}
