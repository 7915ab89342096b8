import { buildConnector, Pool } from "undici";
import { findCondition } from "../../api/conditions.ts";
import { BerthError } from "../../api/errors.ts";
import { isRestarting, type GpuNode } from "../../api/gpu-node.ts";
import type { PlacementSpec } from "../../api/model-placement.ts";
import type { WatchCache } from "../../kube/watch-cache.ts";
import { callUnary, dial } from "../../rpc/channel.ts";
import { AgentClient, type Examination, type LiveStatus, type ModelFile } from "../../rpc/generated/berth.ts";
import type { Swap, SwapQuery } from "../../rpc/generated/history.ts";
import type {
  FileResidency,
  HostMemory,
  ResidencyQuery,
  WarmPlanQuery,
  WarmPlanReport,
} from "../../rpc/generated/memory.ts";
import { agentOf, nameOf } from "../../rpc/identity.ts";
import type { Keyring } from "../../rpc/keyring.ts";
import { EXAMINE_TIMEOUT_MS } from "../../rpc/sizing.ts";

interface Connection {
  pool: Pool;
  client: AgentClient;
}

const ASK_TIMEOUT_MS = 2000;

const whereaboutsOf = (node: GpuNode | undefined): string =>
  JSON.stringify([node?.status?.endpoints, node?.spec.membership]);

/** Connections to the agents, at the addresses that their GpuNodes give. */
export class Agents {
  private readonly connections = new Map<string, Connection>();

  constructor(
    private readonly nodes: WatchCache<GpuNode>,
    private readonly keyring: Keyring,
  ) {
    nodes.onChange((name, current, previous) => {
      if (current && findCondition(current, "Ready")?.reason === "AgentUnreachable") void this.dropIfSilent(name);
      if (whereaboutsOf(current) === whereaboutsOf(previous)) return;
      const connection = this.connections.get(name);
      this.connections.delete(name);
      connection?.client.close();
      // Answers in progress run to their end.
      connection?.pool.close().catch(() => undefined);
    });
  }

  pool(node: string): Pool {
    return this.connect(node).pool;
  }

  isRestarting(name: string): boolean {
    const node = this.nodes.get(name);
    return node !== undefined && isRestarting(node);
  }

  async status(node: string): Promise<LiveStatus> {
    const { client } = this.connect(node);
    return callUnary(client.getStatus.bind(client), {}, ASK_TIMEOUT_MS);
  }

  async files(node: string): Promise<ModelFile[]> {
    const { client } = this.connect(node);
    return (await callUnary(client.listFiles.bind(client), {}, ASK_TIMEOUT_MS)).files;
  }

  async swaps(node: string, query: SwapQuery): Promise<Swap[]> {
    const { client } = this.connect(node);
    return (await callUnary(client.listSwaps.bind(client), query, ASK_TIMEOUT_MS)).swaps;
  }

  async hostMemory(node: string): Promise<HostMemory> {
    const { client } = this.connect(node);
    return callUnary(client.getHostMemory.bind(client), {}, ASK_TIMEOUT_MS);
  }

  async residency(node: string, query: ResidencyQuery): Promise<FileResidency[]> {
    const { client } = this.connect(node);
    return (await callUnary(client.getResidency.bind(client), query, 5 * ASK_TIMEOUT_MS)).files;
  }

  async warmPlan(node: string, query: WarmPlanQuery): Promise<WarmPlanReport> {
    const { client } = this.connect(node);
    return callUnary(client.getWarmPlan.bind(client), query, ASK_TIMEOUT_MS);
  }

  /** Without a spec or a placement's uid, it tells of the node alone. */
  async examine(node: string, spec: PlacementSpec | undefined, uid = ""): Promise<Examination> {
    const { client } = this.connect(node);
    const request = { specJson: spec ? JSON.stringify(spec) : "", uid };
    return callUnary(client.examine.bind(client), request, (spec ? EXAMINE_TIMEOUT_MS : 0) + 5 * ASK_TIMEOUT_MS);
  }

  /** A frozen agent keeps its connections open and its deadlines never fire, so its requests are ended from here. */
  private async dropIfSilent(node: string): Promise<void> {
    const connection = this.connections.get(node);
    if (!connection || (await this.status(node).catch(() => undefined))) return;
    if (this.connections.get(node) === connection) this.connections.delete(node);
    connection.client.close();
    await connection.pool.destroy(new Error("it stopped responding"));
  }

  private connect(node: string): Connection {
    const known = this.connections.get(node);
    if (known) return known;
    const gpuNode = this.nodes.get(node);
    const endpoints = gpuNode?.status?.endpoints;
    if (!gpuNode || !endpoints)
      throw new BerthError("node_unreachable", `The agent of ${node} has not announced itself.`);
    const peer = agentOf(gpuNode);
    const connection = {
      // The agent holds the deadlines: a request may rightly wait minutes for its first byte.
      pool: new Pool(`https://${endpoints.inference}`, {
        connect: (target, done) =>
          buildConnector({ ...this.keyring.current, servername: nameOf(peer), timeout: 5000 })(target, done),
        headersTimeout: 0,
        bodyTimeout: 0,
      }),
      client: dial(AgentClient, endpoints.control, peer, this.keyring),
    };
    this.connections.set(node, connection);
    return connection;
  }
}
