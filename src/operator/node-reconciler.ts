import { isDeepStrictEqual } from "node:util";
import { endpointsAt } from "../api/address.ts";
import { GPU_NODES, isRestarting, type GpuNode } from "../api/gpu-node.ts";
import { heldHomes, type ModelPlacement } from "../api/model-placement.ts";
import { GROUP, namespaceOf } from "../api/resource.ts";
import { parseQuantity } from "../api/units.ts";
import { ignoreStatus } from "../kube/client.ts";
import type { DesiredModel, Endpoints } from "../rpc/generated/berth.ts";
import { agentOf } from "../rpc/identity.ts";
import type { Logger } from "../runtime/log.ts";
import { AgentLink, type LinkListener } from "./agent-link.ts";
import { updateStatus, type Cluster } from "./cluster.ts";
import { readToken } from "./download-token.ts";
import { nodeStatus } from "./node-status.ts";
import type { ClusterPlan } from "./plan.ts";
import { splitsFor } from "./splits.ts";
import { sponsor } from "./sponsor.ts";

/** Secrets are not watched, so one that is needed is read again this often. */
const REREAD_SECRETS_MS = 3000;
const HOSTNAME = "kubernetes.io/hostname";
const HAS_NODE = `${GROUP}/kubernetes-node`;

const optionalBytes = (quantity: string | number | undefined): number | undefined =>
  quantity === undefined ? undefined : parseQuantity(quantity);

/** Made for a Node, and since then given no setting or label that someone would miss. */
const isUntouchedMirror = ({ metadata: { generation, labels = {} } }: GpuNode): boolean =>
  generation === 1 && HAS_NODE in labels && Object.keys(labels).every((label) => [HOSTNAME, HAS_NODE].includes(label));

/** Keeps a link to each GpuNode's agent, sends it its whole desired state, and writes the node's status. */
export class NodeReconciler {
  private readonly announced = new Map<string, Endpoints>();

  constructor(
    private readonly cluster: Cluster,
    private readonly log: Logger,
    private readonly onLinkChange: LinkListener,
  ) {}

  /** An agent has appeared, or has moved. */
  async register(name: string, endpoints: Endpoints): Promise<void> {
    this.announced.set(name, endpoints);
    if (!this.cluster.nodes.get(name)) await this.create(name);
  }

  async reconcile(name: string, plan: ClusterPlan): Promise<number | undefined> {
    const { nodes, machines, kube } = this.cluster;
    const node = nodes.get(name);
    const link = this.linkTo(name, node);
    const trouble = link?.state === "Connected" ? undefined : machines.troubleOn(name);
    if (!node) return trouble && machines.labelsOf(name) && this.create(name);
    if ((link?.state ?? "Lost") === "Lost" && !machines.labelsOf(name) && isUntouchedMirror(node)) {
      await kube.delete(GPU_NODES, { name });
      return undefined;
    }

    const plans = plan.byNode.get(name) ?? [];
    const models = link
      ? await Promise.all(plans.map(({ placement }) => this.desiredModel(placement, name, link)))
      : [];
    link?.send({
      epoch: this.cluster.epoch,
      reserveBytes: optionalBytes(node.spec.reserve),
      prewarmBudgetBytes: optionalBytes(node.spec.prewarmBudget),
      models,
      ...splitsFor(name, plan, this.cluster),
    });
    const status = nodeStatus(node, { link, trouble }, plans, new Date());
    if (status) await updateStatus(this.cluster, GPU_NODES, node, status);
    return models.some(({ token, tokenProblem }) => token ?? tokenProblem) ? REREAD_SECRETS_MS : undefined;
  }

  private async create(name: string): Promise<undefined> {
    const ofNode = this.cluster.machines.labelsOf(name);
    const labels = {
      [HOSTNAME]: ofNode?.[HOSTNAME] ?? (name.length <= 63 ? name : undefined),
      [HAS_NODE]: ofNode && "true",
    };
    await this.cluster.kube.create(GPU_NODES, { metadata: { name, labels } }).catch(ignoreStatus(409));
  }

  private linkTo(name: string, node: GpuNode | undefined): AgentLink | undefined {
    const { links, epoch } = this.cluster;
    const address = node?.spec.address;
    const endpoints = address ? endpointsAt(address) : node && (this.announced.get(name) ?? node.status?.endpoints);
    const link = links.get(name);
    const isSameAgent = isDeepStrictEqual(link?.peer, node && endpoints && agentOf(node));
    if (isSameAgent && isDeepStrictEqual(link?.endpoints, endpoints)) return link;
    // An agent that is put out would otherwise keep its pinned models loaded for good.
    link?.close(isSameAgent ? undefined : { epoch, models: [], shares: [], peers: [], survey: false });
    if (node && endpoints) links.set(name, this.openLink(node, endpoints));
    else links.delete(name);
    this.onLinkChange();
    return links.get(name);
  }

  private openLink(node: GpuNode, endpoints: Endpoints): AgentLink {
    const [{ keyring, registrar }, { name }] = [this.cluster, node.metadata];
    const log = this.log.child({ node: name });
    const link = new AgentLink(
      { peer: agentOf(node), endpoints, isRestarting: isRestarting(node) },
      keyring,
      log,
      this.onLinkChange,
    );
    if (node.spec.membership && registrar)
      void sponsor(
        endpoints.control,
        keyring,
        (application) => registrar.enrolGuest(name, application),
        log,
        link.closed,
      );
    return link;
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
      homes: heldHomes(placement.status ?? { homes: [] }).filter(({ head }) => head === node),
      ...(hasFiles || placement.spec.residency === "Suspended" ? {} : await readToken(this.cluster.kube, placement)),
    };
  }
}
