import { isDeepStrictEqual } from "node:util";
import { GPU_NODES, type GpuNode } from "../api/gpu-node.ts";
import { homesOf, type ModelPlacement } from "../api/model-placement.ts";
import { namespaceOf, type Kind } from "../api/resource.ts";
import { parseQuantity } from "../api/units.ts";
import { ignoreStatus } from "../kube/client.ts";
import type { DesiredModel, Endpoints } from "../rpc/generated/berth.ts";
import type { Credentials } from "../rpc/identity.ts";
import type { Logger } from "../runtime/log.ts";
import { AgentLink } from "./agent-link.ts";
import { updateStatus, type Cluster } from "./cluster.ts";
import { nodeStatus } from "./node-status.ts";
import type { ClusterPlan } from "./plan.ts";

const SECRETS: Kind<{ data?: Record<string, string> }> = { apiVersion: "v1", kind: "Secret", plural: "secrets" };
/** Secrets are not watched, so one that is needed is read again this often. */
const REREAD_SECRETS_MS = 3000;

const optionalBytes = (quantity: string | number | undefined): number | undefined =>
  quantity === undefined ? undefined : parseQuantity(quantity);

/** Keeps a link to each GpuNode's agent, sends it its whole desired state, and writes the node's status. */
export class NodeReconciler {
  private readonly announced = new Map<string, Endpoints>();

  constructor(
    private readonly cluster: Cluster,
    private readonly credentials: Credentials,
    private readonly log: Logger,
    private readonly onLinkChange: () => void,
  ) {}

  /** An agent has appeared, or has moved. */
  async register(name: string, endpoints: Endpoints): Promise<void> {
    this.announced.set(name, endpoints);
    if (this.cluster.nodes.get(name)) return;
    const labels = name.length <= 63 ? { "kubernetes.io/hostname": name } : {};
    await this.cluster.kube.create(GPU_NODES, { metadata: { name, labels } }).catch(ignoreStatus(409));
  }

  async reconcile(name: string, plan: ClusterPlan): Promise<number | undefined> {
    const node = this.cluster.nodes.get(name);
    const link = this.linkTo(name, node);
    if (!node) return undefined;

    const plans = plan.byNode.get(name) ?? [];
    const models = link
      ? await Promise.all(plans.map(({ placement }) => this.desiredModel(placement, name, link)))
      : [];
    link?.send({
      epoch: this.cluster.epoch,
      reserveBytes: optionalBytes(node.spec.reserve),
      prewarmBudgetBytes: optionalBytes(node.spec.prewarmBudget),
      models,
    });
    const status = nodeStatus(node, link, plans, new Date());
    if (status) await updateStatus(this.cluster, GPU_NODES, node, status);
    return models.some(({ token, tokenProblem }) => token ?? tokenProblem) ? REREAD_SECRETS_MS : undefined;
  }

  private linkTo(name: string, node: GpuNode | undefined): AgentLink | undefined {
    const { links } = this.cluster;
    const endpoints = node && (this.announced.get(name) ?? node.status?.endpoints);
    if (isDeepStrictEqual(links.get(name)?.endpoints, endpoints)) return links.get(name);
    links.get(name)?.close();
    if (endpoints)
      links.set(
        name,
        new AgentLink(name, endpoints, this.credentials, this.log.child({ node: name }), this.onLinkChange),
      );
    else links.delete(name);
    this.onLinkChange();
    return links.get(name);
  }

  /** Homes come from status and not from the plan: a decision is durable before an agent acts on it. */
  private async desiredModel(placement: ModelPlacement, node: string, link: AgentLink): Promise<DesiredModel> {
    const { uid, name, generation } = placement.metadata;
    const report = link.modelReport(uid);
    const hasFiles = report?.generation === generation && !report.notReady;
    return {
      uid,
      namespace: namespaceOf(placement),
      name,
      generation,
      specJson: JSON.stringify(placement.spec),
      homes: homesOf(placement).filter(({ head }) => head === node),
      ...(hasFiles || placement.spec.residency === "Suspended" ? {} : await this.readToken(placement)),
    };
  }

  private async readToken(placement: ModelPlacement): Promise<Pick<DesiredModel, "token" | "tokenProblem">> {
    if (!placement.spec.tokenSecretRef) return {};
    const [{ name, key }, namespace] = [placement.spec.tokenSecretRef, namespaceOf(placement)];
    const secret = await this.cluster.kube.get(SECRETS, { name, namespace }).catch(ignoreStatus(403));
    // A token that was stored with `echo` or from a file ends in a newline.
    const token = Buffer.from(secret?.data?.[key] ?? "", "base64")
      .toString()
      .trim();
    if (/^[\x21-\x7e]+$/.test(token)) return { token };
    const cause = secret ? `has no usable token under the key "${key}"` : "cannot be read";
    const fix = `kubectl -n ${namespace} create secret generic ${name} --from-literal=${key}=TOKEN`;
    return { tokenProblem: `The Secret ${namespace}/${name} ${cause}. Create it with: ${fix}` };
  }
}
