import { messageOf } from "../api/errors.ts";
import { dialUnverified } from "../rpc/channel.ts";
import { AgentClient, type Application, type Verdict } from "../rpc/generated/berth.ts";
import type { Keyring } from "../rpc/keyring.ts";
import type { Logger } from "../runtime/log.ts";
import { repeat } from "../runtime/time.ts";

const REDIAL_MS = 1000;

/**
 * Stays on the line to an agent outside the cluster and answers its applications, so that the cluster need open no
 * port to it. The agent may have no certificate yet, and is told nothing until its token has proved who it is.
 */
export async function sponsor(
  address: string,
  keyring: Keyring,
  enrol: (application: Application) => Promise<Verdict>,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  const client = dialUnverified(AgentClient, address, keyring);
  const attend = async (): Promise<void> => {
    const call = client.sponsor();
    const cancel = (): void => call.cancel();
    signal.addEventListener("abort", cancel);
    try {
      for await (const application of call as AsyncIterable<Application>) {
        const verdict = await enrol(application).catch((error: unknown) => {
          log.warn({ cause: messageOf(error) }, "a guest could not be enrolled");
          throw error;
        });
        call.write(verdict);
      }
    } catch (error) {
      // The link to the same agent says when it cannot be reached.
      log.debug({ cause: messageOf(error) }, "the line to a guest broke");
    } finally {
      signal.removeEventListener("abort", cancel);
      call.on("error", () => undefined).cancel();
    }
  };
  await repeat(attend, REDIAL_MS, signal);
  client.close();
}
