// llama.cpp's RPC has no authentication, so it never leaves loopback. Between agents it travels in upgraded requests
// to the inference port, under mutual TLS.
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { request } from "node:https";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { MiB } from "../../api/units.ts";
import type { Peer } from "../../rpc/generated/berth.ts";
import { nameOf, type Identity } from "../../rpc/identity.ts";
import type { Keyring } from "../../rpc/keyring.ts";
import { LOOPBACK } from "../../runtime/ports.ts";
import { within } from "../../runtime/time.ts";

/** Sends back what it is sent, so that a link can be measured. Any other path is the ticket of a hold. */
export const ECHO_PATH = "/echo";

const HEADERS = { connection: "upgrade", upgrade: "berth-tunnel" };
export const CONNECT_TIMEOUT_MS = 5000;
const MOST_BUFFERED_BYTES = 2 * MiB;
const ECHO_IDLE_MS = 10_000;

export const identityOfPeer = ({ node, membership }: Peer): Identity => ({ role: "agent", node, membership });

/** A split may be idle for hours, and a firewall forgets a connection that is silent. */
const tune = (socket: Socket): Socket => socket.setNoDelay().setKeepAlive(true, 10_000);

/**
 * As `pipe`, but what arrives in one turn of the event loop leaves in one write. The engine sends each command in three
 * pieces, and TLS hands over a token's logits in dozens, and every write would wake the next process.
 */
function pump(from: Socket, to: Socket): void {
  from.on("data", (chunk: Buffer) => {
    if (to.writableCorked === 0) {
      to.cork();
      setImmediate(() => to.uncork());
    }
    if (!to.write(chunk) && to.writableLength > MOST_BUFFERED_BYTES) from.pause();
  });
  to.on("drain", () => from.resume());
  from.on("error", () => undefined).once("close", () => to.destroySoon());
  from.resume();
}

/** When either ends, so does the other. */
function splice(one: Socket, other: Socket): void {
  pump(one, other);
  pump(other, one);
}

export async function openTunnel(peer: Peer, keyring: Keyring, path: string): Promise<Socket> {
  const options = { ...keyring.current, servername: nameOf(identityOfPeer(peer)), headers: HEADERS, agent: false };
  const outgoing = request(`https://${peer.inference}${path}`, options).end();
  try {
    const late = (): Error => new Error(`no answer from ${peer.inference}`);
    const [, socket] = (await within(once(outgoing, "upgrade"), CONNECT_TIMEOUT_MS, late)) as [unknown, Socket];
    return tune(socket);
  } catch (error) {
    outgoing.on("error", () => undefined).destroy();
    throw error;
  }
}

/** The far end of a tunnel. `portFor` gives the port of the worker that a ticket opens to this caller. */
export function acceptTunnel(
  { url = "" }: IncomingMessage,
  socket: Socket,
  portFor: (ticket: string) => number | undefined,
): void {
  const port = portFor(url.slice(1));
  socket.on("error", () => undefined);
  if (port === undefined && url !== ECHO_PATH) return void socket.destroy();
  tune(socket).write(`HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: ${HEADERS.upgrade}\r\n\r\n`);
  if (port !== undefined) return splice(socket, connect({ port, host: LOOPBACK, noDelay: true }));
  socket.setTimeout(ECHO_IDLE_MS, () => socket.destroy()).pipe(socket);
}

/** The near end: a loopback port that the engine takes for the worker's. */
export class Entrance {
  private readonly sockets = new Set<Socket>();
  private readonly server = createServer({ pauseOnConnect: true, noDelay: true }, (socket) => this.admit(socket));
  private earlierBytes = 0;

  constructor(
    private readonly dial: () => Promise<Socket>,
    private readonly onFailure: (error: unknown) => void,
  ) {}

  get address(): string {
    return `${LOOPBACK}:${(this.server.address() as AddressInfo).port}`;
  }

  get sentBytes(): number {
    return [...this.sockets].reduce((bytes, { bytesRead }) => bytes + bytesRead, this.earlierBytes);
  }

  async open(): Promise<void> {
    await once(this.server.listen(0, LOOPBACK), "listening");
  }

  close(): void {
    this.server.close();
    for (const socket of this.sockets) socket.destroy();
  }

  private admit(socket: Socket): void {
    this.sockets.add(socket.on("error", () => undefined));
    socket.once("close", () => {
      this.sockets.delete(socket);
      this.earlierBytes += socket.bytesRead;
    });
    this.dial().then(
      (tunnel) => splice(socket, tunnel),
      (error: unknown) => {
        this.onFailure(error);
        socket.destroy();
      },
    );
  }
}
