import { execFile } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { parseAllDocuments } from "yaml";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { findCondition } from "../../src/api/conditions.ts";
import { Berth } from "./berth.ts";
import { until } from "./processes.ts";
import { inRepo, tool } from "./programs.ts";

export const IMAGE = "localhost/berth:test";
export const ENGINE_IMAGE = "localhost/engine:test";
export const NAMESPACE = "berth-system";
export const CHART = inRepo("charts/berth");

export const helm = async (...args) =>
  (await promisify(execFile)(await tool("helm"), args, { maxBuffer: 2 ** 24 })).stdout;

export const parseManifests = (yaml) => parseAllDocuments(yaml).flatMap((document) => document.toJS() ?? []);

/** A pod on each node with its /var/lib at /host, which is the one way to a node's files on both kinds of cluster. */
const SHELLS = {
  apiVersion: "apps/v1",
  kind: "DaemonSet",
  metadata: { name: "shell", namespace: "default" },
  spec: {
    selector: { matchLabels: { app: "shell" } },
    template: {
      metadata: { labels: { app: "shell" } },
      spec: {
        terminationGracePeriodSeconds: 0,
        securityContext: { runAsUser: 0 },
        containers: [
          {
            name: "shell",
            image: IMAGE,
            command: ["sleep", "infinity"],
            volumeMounts: [{ name: "host", mountPath: "/host" }],
          },
        ],
        volumes: [{ name: "host", hostPath: { path: "/var/lib" } }],
      },
    },
  },
};

/** The chart on the cluster that test/cluster/run.ts made, with the same clients as a `berth up` has. */
export class Release extends Berth {
  isKind = process.env.BERTH_CLUSTER === "kind";
  /** This machine, as pods reach it. */
  host = process.env.BERTH_HOST;

  async prepare() {
    if (!process.env.BERTH_CLUSTER) throw new Error("These tests need the cluster that `npm run test:cluster` makes.");
    this.connect({ url: process.env.BERTH_URL, kubeconfig: process.env.KUBECONFIG, token: "none yet" });
    this.nodes = (await this.items("nodes")).map(({ metadata }) => metadata.name).sort();
    await this.apply(SHELLS);
    await this.kubectl(["rollout", "status", "daemonset/shell", "--timeout=3m"]);
  }

  /** Installs or upgrades, and resolves with Helm's output. */
  install(values, { chart = CHART, options = ["--wait"] } = {}) {
    const file = join(this.dir, "values.json");
    writeFileSync(file, JSON.stringify(values));
    const common = ["--namespace", NAMESPACE, "--create-namespace", "--values", inRepo("kind/values.yaml")];
    return helm(
      "upgrade",
      "--install",
      "berth",
      chart,
      ...common,
      ...options,
      "--values",
      file,
      "--set",
      "image.tag=test",
    );
  }

  /** A copy of the chart that is a version older, and whose ModelPlacement lacks a field. */
  chartWithout(field) {
    const chart = join(this.dir, "older-chart");
    cpSync(CHART, chart, { recursive: true });
    const edit = (path, change) => writeFileSync(join(chart, path), change(readFileSync(join(chart, path), "utf8")));
    edit("Chart.yaml", (text) => text.replace(/^(version|appVersion): .*/gm, "$1: 0.0.1"));
    edit("templates/generated/crds.yaml", (text) => text.replace(new RegExp(`^( +)${field}:\\n(\\1 .*\\n)+`, "m"), ""));
    return chart;
  }

  async items(...args) {
    return JSON.parse(await this.kubectl(["get", ...args, "--output", "json"])).items;
  }

  pods(component, node = undefined) {
    const onNode = node ? ["--field-selector", `spec.nodeName=${node}`] : [];
    return this.items(
      "pods",
      "--namespace",
      NAMESPACE,
      "--selector",
      `app.kubernetes.io/component=${component}`,
      ...onNode,
    );
  }

  async onNode(node, script, input = "") {
    const [shell] = await this.items("pods", "--selector", "app=shell", "--field-selector", `spec.nodeName=${node}`);
    return (await this.kubectl(["exec", "--stdin", shell.metadata.name, "--", "sh", "-ec", script], input)).trim();
  }

  async inAgent(node, script) {
    const [{ metadata }] = await this.pods("agent", node);
    return (
      await this.kubectl([
        "exec",
        "--namespace",
        NAMESPACE,
        metadata.name,
        "--container",
        "agent",
        "--",
        "sh",
        "-ec",
        script,
      ])
    ).trim();
  }

  async readiness(name) {
    const node = await this.kube.get(GPU_NODES, { name });
    return node && findCondition(node, "Ready");
  }

  untilReady(...nodes) {
    const isReady = async (node) => (await this.readiness(node))?.status === "True";
    return Promise.all(nodes.map((node) => until(`${node} to be ready`, () => isReady(node), 120_000)));
  }

  /** The node stops answering, as if its power had failed. */
  cutOff(node) {
    const [program, ...args] = this.isKind
      ? ["docker", "kill", node]
      : ["ip", "link", "set", node.replace("node-", "veth"), "down"];
    return promisify(execFile)(program, args);
  }
}
