import { callUnary, detailsOf, dial } from "../rpc/channel.ts";
import { OperatorClient, type Endpoints } from "../rpc/generated/berth.ts";
import type { Keyring } from "../rpc/keyring.ts";
import type { Logger } from "../runtime/log.ts";
import { repeat } from "../runtime/time.ts";

export interface Announcement {
  operator: string;
  endpoints: Endpoints;
}

/** Whenever no operator drives this agent, tells the leader where it is. */
export async function keepAnnouncing(
  { operator: address, endpoints }: Announcement,
  keyring: Keyring,
  hasLeader: () => boolean,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  let lastCause = "";
  const tell = async (): Promise<void> => {
    if (hasLeader() || !keyring.isValid) return;
    // A new connection each time, so that a Service in front of several operators leads to the leader in the end.
    const operator = dial(OperatorClient, address, { role: "operator" }, keyring);
    const cause = await callUnary(operator.announce.bind(operator), endpoints, 2000).then(() => "", detailsOf);
    operator.close();
    if (cause && cause !== lastCause) log.warn({ cause }, "the operator cannot be reached");
    lastCause = cause;
  };
  await repeat(tell, 500, signal);
}
