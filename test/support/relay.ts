import { once } from "node:events";
import { connect, createServer } from "node:net";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { freePort, isPortFree } from "../../src/runtime/ports.ts";
import { until } from "./processes.ts";

/** A loopback relay to a port. It counts what goes that way, and holds it for `delayMs`, which lengthens each round trip. */
export async function startRelay(target, port = 0) {
  const sockets = new Set();
  const server = createServer({ noDelay: true }, (near) => {
    if (relay.isCut) return near.destroy();
    const far = connect({ port: target, host: "127.0.0.1", noDelay: true });
    const pass = (action) => (relay.delayMs > 0 ? setTimeout(action, relay.delayMs) : action());
    near.on("data", (chunk) => {
      relay.bytes += chunk.length;
      pass(() => far.write(chunk));
    });
    near.on("close", () => pass(() => far.end()));
    far.on("close", () => near.end()).pipe(near);
    for (const socket of [near, far]) sockets.add(socket.on("error", () => undefined));
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  const relay = {
    address: `127.0.0.1:${server.address().port}`,
    bytes: 0,
    delayMs: 0,
    isCut: false,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
  return relay;
}

/** Gives a node an address behind relays, and returns the one that its tunnels take. */
export async function putBehindRelay(berth, name) {
  const endpoints = async () => (await berth.kube.get(GPU_NODES, { name })).status.endpoints;
  const [control, inference] = Object.values(await endpoints()).map((address) => Number(address.split(":")[1]));
  let port = await freePort();
  while (!(await isPortFree(port + 1))) port = await freePort();
  const [first, second] = [await startRelay(control, port), await startRelay(inference, port + 1)];
  berth.spawned.push({ stop: () => [first, second].forEach((relay) => relay.close()) });
  await berth.kube.patch(GPU_NODES, { name }, { spec: { address: first.address } });
  await until(`${name} to be reached there`, async () => (await endpoints()).control === first.address);
  return second;
}
