import { isDeepStrictEqual } from "node:util";
import type { KubeObject } from "../api/resource.ts";
import type { KubeClient } from "../kube/client.ts";
import { EVENTS, NODES, PODS, type KubeEvent, type Pod } from "../kube/kinds.ts";
import { WatchCache } from "../kube/watch-cache.ts";
import type { Problem } from "../rpc/generated/berth.ts";
import type { Logger } from "../runtime/log.ts";
import { explainPod } from "./pod-trouble.ts";

/** What Kubernetes knows of the machines: their Nodes' labels, and why an agent's pod does not run. */
export class Machines {
  private readonly nodes: WatchCache<KubeObject>;
  private readonly pods: WatchCache<Pod>;
  private readonly warnings: WatchCache<KubeEvent>;

  constructor(kube: KubeClient, namespace: string, log: Logger) {
    const labelSelector = "app.kubernetes.io/name=berth,app.kubernetes.io/component=agent";
    this.nodes = new WatchCache(kube, NODES, log, { metadataOnly: true });
    this.pods = new WatchCache(kube, PODS, log, { namespace, labelSelector });
    this.warnings = new WatchCache(kube, EVENTS, log, {
      namespace,
      fieldSelector: "type=Warning,involvedObject.kind=Pod",
    });
  }

  async start(signal: AbortSignal): Promise<void> {
    await Promise.all([this.nodes, this.pods, this.warnings].map((cache) => cache.start(signal)));
  }

  /** Undefined if the cluster has no Node of that name. */
  labelsOf(node: string): Record<string, string> | undefined {
    const found = this.nodes.get(node);
    return found && (found.metadata.labels ?? {});
  }

  nodesWithAgentPods(): string[] {
    return this.pods.list().flatMap(({ spec }) => spec.nodeName ?? []);
  }

  troubleOn(node: string): Problem | undefined {
    const pod = this.pods.list().find(({ spec }) => spec.nodeName === node);
    const warnings = this.warnings.list().filter(({ involvedObject }) => involvedObject.uid === pod?.metadata.uid);
    return pod && explainPod(pod, warnings);
  }

  onLabelChange(listener: () => void): void {
    this.nodes.onChange((_name, current, previous) => {
      if (!current || !isDeepStrictEqual(current.metadata.labels, previous?.metadata.labels)) listener();
    });
  }

  onPodChange(listener: (node: string) => void): void {
    const tell = (pod: Pod | undefined): void => {
      if (pod?.spec.nodeName) listener(pod.spec.nodeName);
    };
    this.pods.onChange((_key, current, previous) => tell(current ?? previous));
    this.warnings.onChange((_key, event) =>
      tell(this.pods.list().find(({ metadata }) => metadata.uid === event?.involvedObject.uid)),
    );
  }
}
