import { join } from "node:path";
import { z } from "zod";
import { readCredentials } from "../rpc/identity.ts";
import { Keyring } from "../rpc/keyring.ts";
import { issueToPod, readAuthority, type PodEnrolment } from "../rpc/pod-enrolment.ts";
import { keepCertified, unenrolledKeyring } from "../rpc/renewal.ts";
import type { Logger } from "../runtime/log.ts";
import { StoredFile } from "../runtime/stored.ts";
import type { Guest } from "./guest.ts";

export type AgentIdentity = { tlsDir: string } | PodEnrolment | { guest: Guest };

/** `holder` tells a guest's certificate from the one that it had under an earlier invitation. */
const savedSchema = z.object({ ca: z.string(), cert: z.string(), key: z.string(), holder: z.string() });

/** The last certificate is kept on disk, so that an agent that restarts while the operator is away still serves. */
export async function openKeyring(
  identity: AgentIdentity,
  stateDir: string,
  log: Logger,
): Promise<{ keyring: Keyring; keepCertified: (signal: AbortSignal) => Promise<void> }> {
  if ("tlsDir" in identity)
    return { keyring: new Keyring(await readCredentials(identity.tlsDir)), keepCertified: () => Promise.resolve() };

  const [ca, holder, issue] =
    "guest" in identity
      ? [identity.guest.membership.invitation.ca, identity.guest.membership.invitation.secret, identity.guest.issue]
      : [await readAuthority(identity), "pod", issueToPod(identity)];
  const file = new StoredFile(join(stateDir, "credentials.json"), 1, savedSchema);
  const saved = await file.readIfWhole();
  const keyring =
    saved?.ca === ca && saved.holder === holder
      ? new Keyring({ ca, cert: saved.cert, key: saved.key })
      : await unenrolledKeyring(ca);
  keyring.changes.subscribe(() => {
    file
      .write({ ...keyring.current, holder })
      .catch((error: unknown) => log.error({ err: error }, "the certificate was not saved"));
  });
  return { keyring, keepCertified: (signal) => keepCertified(keyring, issue, log, signal) };
}
