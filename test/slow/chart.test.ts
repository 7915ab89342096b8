// What can be checked of the chart and of kind/ with an API server and no kubelet.
import { execFile } from "node:child_process";
import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import manifest from "../../package.json" with { type: "json" };
import { Berth } from "../support/berth.ts";
import { inRepo, tool } from "../support/programs.ts";
import { CHART, helm, NAMESPACE, parseManifests } from "../support/release.ts";

const berth = new Berth();
const run = promisify(execFile);

const ALL_POOLS = [
  ...["nvidia", "amd", "cpu"].map((name) => `--values=${CHART}/values-${name}.yaml`),
  "--set=agent.pools.nvidia.engineImage=cuda:1",
];
const EXTRAS = [
  "--set=ingress.enabled=true,ingress.host=models.example.com,ingress.tlsSecretName=tls,operator.replicas=2",
  "--set=agent.modelFolders.shared.volume.persistentVolumeClaim.claimName=models,agent.modelFolders.shared.autoPlace=true",
  '--set-json=networkPolicy={"metricsFrom": [{"namespaceSelector": {}}], "gatewayFrom": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}',
];

const render = async (...flags) =>
  parseManifests(await helm("template", "berth", CHART, `--namespace=${NAMESPACE}`, ...flags));
const podOf = ({ kind, spec }) => (kind === "Pod" ? spec : spec?.template?.spec);
const agentOf = (objects, pool) => podOf(objects.find(({ metadata }) => metadata.name === `berth-agent-${pool}`));
const envOf = (pod) => Object.fromEntries(pod.containers[0].env.map(({ name, value }) => [name, value]));

beforeAll(() => berth.start(["--device-memory", "160Mi"]));
afterAll(() => berth.dispose());

describe("the chart", () => {
  test("lints, and has the package's version", async () => {
    expect(await helm("lint", "--strict", CHART)).toContain("0 chart(s) failed");
    const { version } = manifest;
    expect(parse(readFileSync(join(CHART, "Chart.yaml"), "utf8"))).toMatchObject({ version, appVersion: version });
  });

  test.each([
    ["its defaults", []],
    ["every option", [...ALL_POOLS.filter((flag) => !flag.includes("amd")), ...EXTRAS, "--set=agent.hostNetwork=true"]],
  ])("with %s, the API server takes every object", async (_what, flags) => {
    // `berth up` has bindings of the same names, and allows no privileged pod.
    const objects = await render(...flags);
    const input = objects.map((object) => JSON.stringify(object)).join("\n");
    const applied = await berth
      .kubectl(["apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-"], input)
      .catch((error) => error);
    // A dry run makes no service account for the test's pod to use.
    expect(applied.stderr.trim().split("\n")).toEqual([
      expect.stringContaining('serviceaccount "berth-test" not found'),
    ]);
    expect(applied.stdout.trim().split("\n")).toHaveLength(objects.length - 1);
  });

  test("no role has a wildcard, none reads Secrets across the cluster, and the agent has none", async () => {
    const objects = await render(...ALL_POOLS, ...EXTRAS);
    const roles = objects.filter(({ kind }) => kind === "ClusterRole");
    expect(roles.map(({ metadata }) => metadata.name)).toEqual(
      expect.arrayContaining(["berth-viewer", "berth-user", "berth-operator", "berth-admin"]),
    );
    expect(JSON.stringify(roles)).not.toContain("*");
    const clusterWide = objects.filter(({ kind }) => kind === "ClusterRoleBinding").map(({ roleRef }) => roleRef.name);
    expect(JSON.stringify(roles.filter(({ metadata }) => clusterWide.includes(metadata.name)))).not.toContain(
      "secrets",
    );
    expect(objects.flatMap(({ subjects = [] }) => subjects).map(({ name }) => name)).not.toContain("berth-agent");
  });

  test("every container is read-only, and only the one that takes over the state folder is root", async () => {
    const pods = (await render(...ALL_POOLS)).flatMap((object) => podOf(object) ?? []);
    const contexts = pods.flatMap(({ securityContext, containers, initContainers = [] }) =>
      [...initContainers, ...containers].map((container) => ({
        name: container.name,
        ...securityContext,
        ...container.securityContext,
      })),
    );
    const named = (isSo) => [...new Set(contexts.filter(isSo).map(({ name }) => name))];
    expect(named(({ readOnlyRootFilesystem }) => !readOnlyRootFilesystem)).toEqual([]);
    expect(named(({ runAsUser }) => !runAsUser)).toEqual(["own-state"]);
    expect(contexts.filter(({ capabilities }) => !capabilities?.drop.includes("ALL"))).toMatchObject([
      { privileged: true },
    ]);
  });

  test("NVIDIA's pool sees every card and requests none, unless the device plugin is asked for some", async () => {
    const shared = agentOf(await render(...ALL_POOLS), "nvidia");
    expect(shared).toMatchObject({ runtimeClassName: "nvidia", hostPID: true });
    expect(envOf(shared)).toMatchObject({
      NVIDIA_VISIBLE_DEVICES: "all",
      NVIDIA_DRIVER_CAPABILITIES: "compute,utility",
    });
    expect(shared.containers[0].resources.limits).toBeUndefined();
    const objects = await render(
      ...ALL_POOLS,
      "--set=agent.pools.nvidia.resources.limits.nvidia\\.com/mig-1g\\.10gb=2",
    );
    for (const pool of ["nvidia", "cpu"])
      expect(envOf(agentOf(objects, pool))).not.toHaveProperty("NVIDIA_VISIBLE_DEVICES");
  });

  test("a tag of digits and settings that are null render as meant", async () => {
    const objects = await render("--set-json=image.tag=20260115", "--set=agent.resources=null,agent.env=null");
    expect(agentOf(objects, "default").containers[0]).toMatchObject({
      image: "localhost/berth:20260115",
      resources: null,
    });
  });

  test("a pool's caches and priming become its agent's flags", async () => {
    const objects = await render(
      ...ALL_POOLS,
      "--set=agent.pools.nvidia.prime=all,agent.pools.nvidia.downloadCache=200Gi",
      "--set=agent.pools.nvidia.conversationCache=2Gi,agent.pools.amd.conversationCache=0",
    );
    const flagsOf = (pool) => agentOf(objects, pool).containers[0].args.filter((arg) => /^--prime|-cache=/.test(arg));
    expect(["nvidia", "amd", "cpu"].map(flagsOf)).toEqual([
      ["--prime=all", "--download-cache=200Gi", "--conversation-cache=2Gi"],
      ["--prime=cpu", "--conversation-cache=0"],
      ["--prime=cpu"],
    ]);
  });

  test("the ServiceMonitor finds a metrics port on every program", async () => {
    const objects = await render(...EXTRAS, "--set=serviceMonitor.enabled=true");
    const { selector, endpoints } = objects.find(({ kind }) => kind === "ServiceMonitor").spec;
    const service = objects.find(({ metadata }) => metadata.name === "berth-metrics");
    expect(service).toMatchObject({
      metadata: { labels: selector.matchLabels },
      spec: { ports: [{ name: endpoints[0].port }] },
    });
    const templates = objects.flatMap(({ spec }) => spec?.template ?? []);
    expect(templates).toHaveLength(3);
    for (const { metadata, spec } of templates) {
      expect(metadata.labels).toMatchObject(service.spec.selector);
      expect(spec.containers[0].ports.map(({ name }) => name)).toContain(service.spec.ports[0].targetPort);
    }
  });

  test.each([
    ["--set=gateway.replica=3", /'replica' not allowed/],
    ["--set=agent.pools.a.hostPid=true", /'hostPid' not allowed/],
    ["--set=agent.runAsUser=48421", /runAsUser/],
    ["--set=gateway.keepAlive=0s", /keepAlive/],
    ["--set=agent.cpuMemory=8GB", /cpuMemory/],
    ["--set=agent.prime=gpu", /prime/],
    ["--set=agent.modelFolders.a.hostPath=/srv", /missing property 'volume'/],
    ["--set=ingress.enabled=true", /Set ingress.host/],
    ["--set=serviceMonitor.enabled=true", /networkPolicy.metricsFrom/],
    [`--values=${CHART}/values-nvidia.yaml`, /Set agent.pools.nvidia.engineImage/],
  ])("%s is refused by name", async (flag, message) => {
    await expect(render(flag)).rejects.toThrow(message);
  });
});

describe("kind/", () => {
  test("kind takes the config, and asks Docker for three nodes and the gateway's port", async () => {
    symlinkSync(inRepo("test/stand-ins/docker"), join(berth.dir, "docker"));
    symlinkSync(await tool("kind"), join(berth.dir, "kind"));
    const calls = join(berth.dir, "docker-calls");
    const env = { PATH: `${berth.dir}:/usr/bin:/bin`, DOCKER_CALLS: calls, KUBECONFIG: join(berth.dir, "kind-config") };
    await expect(run(inRepo("kind/berth"), ["create", "image"], { env })).rejects.toThrow(/docker run/);
    const { nodePort } = parse(readFileSync(inRepo("kind/values.yaml"), "utf8")).gateway.service;
    const started = () => readFileSync(calls, "utf8").match(/^run .*/gm);
    await expect.poll(started).toHaveLength(3);
    expect(started().join()).toContain(`--publish=127.0.0.1:8420:${nodePort}/TCP`);
  });

  test("the scripts and the workflow pass their linters", async () => {
    const scripts = ["kind/berth", ".ci/run", "test/support/real-cluster", "test/support/base-images"].map(inRepo);
    expect((await run(await tool("shellcheck"), scripts)).stdout).toBe("");
    expect((await run(await tool("actionlint"), [inRepo(".github/workflows/test.yaml")])).stdout).toBe("");
  });
});
