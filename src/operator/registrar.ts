import { GPU_NODES } from "../api/gpu-node.ts";
import type { KubeClient } from "../kube/client.ts";
import { SECRETS, secretText, type UserInfo } from "../kube/kinds.ts";
import { reviewToken, serviceAccountUser } from "../kube/token-review.ts";
import { certify, type Authority } from "../rpc/certificates.ts";
import type { Application, Verdict } from "../rpc/generated/berth.ts";
import { agentOf, nameOf, type Identity } from "../rpc/identity.ts";
import { hashSecret, MEMBERSHIP } from "../rpc/invitation.ts";
import { ENROLMENT_AUDIENCE } from "../rpc/pod-enrolment.ts";
import type { Issue } from "../rpc/renewal.ts";
import type { Logger } from "../runtime/log.ts";

type Decision = Identity | { refusal: string };

/** Anyone who reaches the port can send a made-up token, and each costs the API server a review. */
const MAX_REVIEWS_AT_ONCE = 64;

/** A pod's role is its service account's, and an agent's node is the one that the API server wrote into its token. */
export function identifyPod(user: UserInfo | undefined, namespace: string): Decision {
  if (!user) return { refusal: `The token is not valid for the audience ${ENROLMENT_AUDIENCE}.` };
  if (user.username === serviceAccountUser(namespace, "berth-gateway")) return { role: "gateway" };
  if (user.username !== serviceAccountUser(namespace, "berth-agent"))
    return { refusal: `${user.username} is not the service account of Berth's gateway or agent.` };
  const node = user.extra?.["authentication.kubernetes.io/node-name"]?.[0];
  return node ? { role: "agent", node } : { refusal: "An agent's token must be bound to a pod on a node." };
}

/** Decides who gets which certificate. A certificate never earns the next one, so a stolen one ends with its life. */
export class Registrar {
  private reviews = 0;

  constructor(
    private readonly kube: KubeClient,
    private readonly namespace: string,
    private readonly authority: Authority,
    private readonly lifetimeMs: number,
    private readonly log: Logger,
  ) {}

  readonly issueToOperator: Issue = async (publicKey) => ({
    ca: this.authority.cert,
    cert: (await this.answer({ role: "operator" }, publicKey)).certificate,
  });

  async enrolPod({ token, publicKey }: Application): Promise<Verdict> {
    if (this.reviews >= MAX_REVIEWS_AT_ONCE) throw new Error(`${MAX_REVIEWS_AT_ONCE} enrolments are under way.`);
    this.reviews++;
    const user = await reviewToken(this.kube, token || "none", ENROLMENT_AUDIENCE).finally(() => this.reviews--);
    return this.answer(identifyPod(user, this.namespace), publicKey);
  }

  async enrolGuest(node: string, application: Application): Promise<Verdict> {
    return this.answer(await this.identifyGuest(node, application), application.publicKey);
  }

  private async identifyGuest(node: string, { token, invitation = "" }: Application): Promise<Decision> {
    const ref = { namespace: this.namespace, name: MEMBERSHIP.nameFor(node) };
    const [secret, gpuNode] = await Promise.all([
      this.kube.get(SECRETS, ref),
      this.kube.get(GPU_NODES, { name: node }),
    ]);
    const refuse = (cause: string): Decision => ({ refusal: `${cause} Make another with \`berth invite ${node}\`.` });
    if (!secret || !gpuNode || secretText(secret, "id") !== gpuNode.spec.membership)
      return refuse(`${node} has no invitation.`);
    if (secretText(secret, "member") !== hashSecret(token)) {
      if (secretText(secret, "invitation") !== hashSecret(invitation))
        return refuse("The invitation was used or replaced, or is another node's.");
      if (!(Date.parse(secretText(secret, "expiresAt")) > Date.now())) return refuse("The invitation has expired.");
      // Of two that use it at once, the second finds the version changed.
      await this.kube.patch(SECRETS, ref, {
        metadata: { resourceVersion: secret.metadata.resourceVersion },
        data: { invitation: null, expiresAt: null, member: Buffer.from(hashSecret(token)).toString("base64") },
      });
    }
    return agentOf(gpuNode);
  }

  private async answer(decision: Decision, publicKey: Uint8Array): Promise<Verdict> {
    if ("refusal" in decision) {
      this.log.warn({ cause: decision.refusal }, "refused a certificate");
      return { certificate: "", ...decision };
    }
    const subject = nameOf(decision);
    const certificate = await certify(this.authority, subject, publicKey, this.lifetimeMs);
    this.log.info({ subject }, "issued a certificate");
    return { certificate, refusal: "" };
  }
}
