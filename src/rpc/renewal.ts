import type { Logger } from "../runtime/log.ts";
import { backoff, MAX_TIMER_MS, pause, untilAborted } from "../runtime/time.ts";
import { createAuthority, createKeyPair } from "./certificates.ts";
import { detailsOf } from "./channel.ts";
import type { Verdict } from "./generated/berth.ts";
import type { Credentials } from "./identity.ts";
import { Keyring } from "./keyring.ts";

/** Gets a certificate for a public key. */
export type Issue = (publicKey: Buffer) => Promise<Omit<Credentials, "key">>;

/** The authority has answered, and said no. */
export class Refused extends Error {}

export function certificateIn({ certificate, refusal }: Verdict): string {
  if (refusal) throw new Refused(refusal);
  return certificate;
}

/** Lets a program open its ports, and check its peers, before it has a certificate of its own. */
export const unenrolledKeyring = async (ca: string): Promise<Keyring> =>
  new Keyring({ ...(await createAuthority("not yet enrolled")), ca });

/**
 * Gets a new key and certificate now, and again whenever a third of its life has passed, so that the operator may be
 * away for the other two. Fails only if it is refused with no valid certificate to go on with.
 */
export async function keepCertified(keyring: Keyring, issue: Issue, log: Logger, signal: AbortSignal): Promise<void> {
  const renewForEver = async (): Promise<void> => {
    for (let failures = 0; !signal.aborted;) {
      try {
        const { key, publicKey } = await createKeyPair();
        keyring.replace({ ...(await issue(publicKey)), key });
        log.info({ validForSeconds: Math.round(keyring.remainingMs / 1000) }, "got a certificate");
        failures = 0;
      } catch (error) {
        if (error instanceof Refused && !keyring.isValid) throw error;
        log.warn(
          { cause: detailsOf(error), validForSeconds: Math.max(0, Math.round(keyring.remainingMs / 1000)) },
          "got no certificate",
        );
        failures++;
      }
      const dueInMs = Math.min(Math.max(keyring.remainingMs / 3, 1000), MAX_TIMER_MS);
      await pause(failures > 0 ? backoff(failures, 250, Math.min(dueInMs, 60_000)) : dueInMs, signal);
    }
  };
  await Promise.race([renewForEver(), untilAborted(signal)]);
}
