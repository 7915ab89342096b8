import type { Socket } from "node:net";
import { promisify } from "node:util";
import { MiB } from "../../api/units.ts";
import { dial } from "../../rpc/channel.ts";
import { AgentClient, type Peer } from "../../rpc/generated/berth.ts";
import type { Keyring } from "../../rpc/keyring.ts";
import { within } from "../../runtime/time.ts";
import { CONNECT_TIMEOUT_MS, ECHO_PATH, identityOfPeer, openTunnel } from "../splits/tunnel.ts";

export interface LinkSpeed {
  latencyMicroseconds: number;
  bytesPerSecond: number;
}

const PINGS = 15;
const BULK_BYTES = 4 * MiB;
const TIMEOUT_MS = 20_000;

/** Measured through the tunnel, since that is what a split's traffic takes. */
export async function measureLink(peer: Peer, keyring: Keyring): Promise<LinkSpeed> {
  await checkControlPort(peer, keyring);
  const socket = await openTunnel(peer, keyring, ECHO_PATH);
  const late = (): Error => new Error("it is too slow to be measured");
  return within(timeEchoes(socket), TIMEOUT_MS, late).finally(() => socket.destroy());
}

/** Holds take that port, and a firewall may treat the two differently. */
async function checkControlPort(peer: Peer, keyring: Keyring): Promise<void> {
  const client = dial(AgentClient, peer.control, identityOfPeer(peer), keyring);
  await promisify(client.waitForReady.bind(client))(Date.now() + CONNECT_TIMEOUT_MS)
    .catch(() => Promise.reject(new Error(`no answer from ${peer.control}`)))
    .finally(() => client.close());
}

async function timeEchoes(socket: Socket): Promise<LinkSpeed> {
  const chunks = socket[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  const echo = async (bytes: number): Promise<number> => {
    const startedAt = performance.now();
    socket.write(Buffer.alloc(bytes));
    for (let received = 0; received < bytes;) {
      const { value } = await chunks.next();
      if (!value) throw new Error("it closed the connection");
      received += value.length;
    }
    return performance.now() - startedAt;
  };
  const trips: number[] = [];
  while (trips.length < PINGS) trips.push(await echo(1));
  const medianMs = trips.sort((a, b) => a - b)[PINGS >> 1] ?? 0;
  return {
    latencyMicroseconds: Math.round(medianMs * 1000),
    bytesPerSecond: Math.round((1000 * BULK_BYTES) / (await echo(BULK_BYTES))),
  };
}
