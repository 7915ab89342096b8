import { messageOf } from "../api/errors.ts";
import { AUTHORITY, GROUP } from "../api/resource.ts";
import type { KubeClient } from "../kube/client.ts";
import { CONFIG_MAPS, SECRETS, secretText } from "../kube/kinds.ts";
import { createAuthority, type Authority } from "../rpc/certificates.ts";
import { CREDENTIAL_FILES } from "../rpc/identity.ts";
import type { Logger } from "../runtime/log.ts";
import { pause } from "../runtime/time.ts";

const { ca: PUBLIC, cert: CERT, key: KEY } = CREDENTIAL_FILES;

export const authoritySecret = (
  namespace: string,
  { cert, key }: Authority,
): { metadata: { namespace: string; name: string }; type: string; stringData: object } => ({
  metadata: { namespace, name: AUTHORITY },
  type: `${GROUP}/authority`,
  stringData: { [CERT]: cert, [KEY]: key },
});

/** The cluster's certificate authority, which the first operator makes. Undefined if the signal aborts first. */
export async function openAuthority(
  kube: KubeClient,
  namespace: string,
  log: Logger,
  signal: AbortSignal,
): Promise<Authority | undefined> {
  while (!signal.aborted) {
    try {
      return await readOrCreate(kube, namespace);
    } catch (error) {
      log.warn({ cause: messageOf(error) }, "the certificate authority cannot be read");
    }
    await pause(500, signal);
  }
  return undefined;
}

/** Of two operators that start together, one fails to create it and reads it at its next try. */
async function readOrCreate(kube: KubeClient, namespace: string): Promise<Authority> {
  const ref = { namespace, name: AUTHORITY };
  const secret =
    (await kube.get(SECRETS, ref)) ??
    (await kube.create(SECRETS, authoritySecret(namespace, await createAuthority("berth")), namespace));
  const authority = { cert: secretText(secret, CERT), key: secretText(secret, KEY) };
  if (!authority.cert || !authority.key) throw new Error(`The Secret ${AUTHORITY} lacks ${CERT} or ${KEY}.`);
  // Pods mount this to know the operator by.
  await kube.apply(CONFIG_MAPS, { metadata: ref, data: { [PUBLIC]: authority.cert } });
  return authority;
}
