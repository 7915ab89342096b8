import { isIPv4 } from "node:net";
import { devicesOn, selectDevices, workerNodes, type Wiring } from "../../llama/arguments.ts";
import type { Arrangement } from "../../planner/charges.ts";
import { witnessOf, type Evidence } from "./evidence.ts";

/** The RPC worker's own default. Workers count up from it, since nodes may share a machine. */
const FIRST_WORKER_PORT = 50052;

/** How a program on one of a home's nodes is made to see its devices. */
export function selectionOn(evidence: Evidence, home: Arrangement, node: string): ReturnType<typeof selectDevices> {
  return selectDevices(devicesOn(home, node), witnessOf(evidence, node)?.examination.selectors ?? {});
}

export function workerAddress(
  evidence: Evidence,
  home: Arrangement,
  node: string,
): { host: string; bind: string; port: number } {
  const host = witnessOf(evidence, node)?.host ?? node;
  // A worker can listen only on an IPv4 address.
  return { host, bind: isIPv4(host) ? host : "0.0.0.0", port: FIRST_WORKER_PORT + workerNodes(home).indexOf(node) };
}

/** For a home that is started by hand, without Berth's tunnels. */
export const wiringOf = (evidence: Evidence, home: Arrangement): Wiring => ({
  flags: new Set(witnessOf(evidence, home.head)?.examination.flags),
  nameOf: selectionOn(evidence, home, home.head).nameOf,
  workerOf(node) {
    const { host, port } = workerAddress(evidence, home, node);
    return `${host}:${port}`;
  },
});
