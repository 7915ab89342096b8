import { randomInt } from "node:crypto";
import { createServer } from "node:net";

export const LOOPBACK = "127.0.0.1";

const handedOut = new Set<number>();

export function isPortFree(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const probe = createServer().once("error", () => resolve(false));
    probe.listen(port, LOOPBACK, () => probe.close(() => resolve(true)));
  });
}

/** From below the range that outgoing connections use, so that none takes the port while its owner restarts. */
export async function freePort(preferred?: number): Promise<number> {
  for (let port = preferred ?? randomInt(20_000, 32_000); ; port = randomInt(20_000, 32_000)) {
    if (handedOut.has(port)) continue;
    handedOut.add(port);
    if (await isPortFree(port)) return port;
  }
}

/** For a program that goes on asking for ports. */
export const giveBackPort = (port: number): void => void handedOut.delete(port);
