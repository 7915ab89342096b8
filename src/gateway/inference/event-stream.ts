import { once } from "node:events";
import type { FastifyReply } from "fastify";
import { errorBody, type Refusal } from "../errors.ts";

const HEADERS = { "content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no" };

/**
 * A streamed answer. The status line is held back for as long as the connection can bear silence, so that most
 * failures still get a fitting HTTP status. After that, comments keep proxies from closing it.
 */
export class EventStream {
  private readonly heartbeat: NodeJS.Timeout;

  constructor(
    private readonly reply: FastifyReply,
    keepAliveMs: number,
    private readonly signal: AbortSignal,
  ) {
    this.heartbeat = setTimeout(() => this.send(": keep-alive\n\n"), keepAliveMs);
  }

  get hasBegun(): boolean {
    return this.reply.raw.headersSent;
  }

  /** Resolves when the client has room for more. */
  async write(events: Buffer): Promise<void> {
    if (!this.send(events)) await once(this.reply.raw, "drain", { signal: this.signal });
  }

  /** Anthropic's clients raise on the event's name, and OpenAI's on its `error` field. */
  fail(refusal: Refusal): void {
    this.send(`event: error\ndata: ${JSON.stringify(errorBody(refusal))}\n\n`);
  }

  close(): void {
    clearTimeout(this.heartbeat);
    if (this.hasBegun) this.reply.raw.end();
  }

  private send(events: Buffer | string): boolean {
    if (!this.hasBegun) this.reply.hijack().raw.writeHead(200, HEADERS);
    this.heartbeat.refresh();
    return this.reply.raw.write(events);
  }
}
