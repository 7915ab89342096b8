import type { ModelPlacement } from "../api/model-placement.ts";
import { GROUP, namespaceOf } from "../api/resource.ts";
import { KubeError, type KubeClient } from "../kube/client.ts";
import { SECRETS, secretText } from "../kube/kinds.ts";
import type { DesiredModel } from "../rpc/generated/berth.ts";

type Token = Pick<DesiredModel, "token" | "tokenProblem">;

/** These open the cluster, and are never a download's. */
const isCredential = (type: string): boolean =>
  type.startsWith(`${GROUP}/`) || type === "kubernetes.io/service-account-token";

/** The token that a placement names. It can name no Secret outside its own namespace. */
export async function readToken(kube: KubeClient, placement: ModelPlacement): Promise<Token> {
  if (!placement.spec.tokenSecretRef) return {};
  const [{ name, key }, namespace] = [placement.spec.tokenSecretRef, namespaceOf(placement)];
  const problem = (cause: string): Token => ({ tokenProblem: `The Secret ${namespace}/${name} ${cause}` });
  try {
    const secret = await kube.get(SECRETS, { name, namespace });
    if (secret && isCredential(secret.type))
      return problem(`has the type ${secret.type}, and is not sent to any host.`);
    // A token that was stored with `echo` or from a file ends in a newline.
    const token = secretText(secret, key).trim();
    if (/^[\x21-\x7e]+$/.test(token)) return { token };
    const fix = `kubectl -n ${namespace} create secret generic ${name} --from-literal=${key}=TOKEN`;
    return problem(
      `${secret ? `has no usable token under the key "${key}"` : "does not exist"}. Create it with: ${fix}`,
    );
  } catch (error) {
    if (!(error instanceof KubeError && error.status === 403)) throw error;
    return problem(
      `is closed to Berth's operator. An administrator can add ${namespace} to the chart's tokenNamespaces.`,
    );
  }
}
