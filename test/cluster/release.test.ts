// One release, from its install to its uninstall. Each test leaves it as the next expects.
import { execFile } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { readHostGpus } from "../../src/agent/devices/host-gpus.ts";
import { findCondition } from "../../src/api/conditions.ts";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { REQUESTED_BY } from "../../src/api/resource.ts";
import { MiB } from "../../src/api/units.ts";
import { startModelHost } from "../stand-ins/model-host.ts";
import { HELLO, keepSampling, placement } from "../support/berth.ts";
import { writeModel } from "../support/models.ts";
import { until } from "../support/processes.ts";
import { defaultLlama } from "../support/programs.ts";
import { CHART, ENGINE_IMAGE, helm, NAMESPACE, Release } from "../support/release.ts";

const berth = new Release();
const FOLDER = "/var/lib/test-models";
const CERTIFICATE_SECONDS = 30;
const text = {};
let first, second, third, hub, values, notes, mcp;

const on = (name) => ({ nodeSelector: { "test/name": name } });
const generate = (name, shape, seed) => readFileSync(writeModel(join(berth.modelsDir, `${name}.gguf`), shape, seed));
const put = (node, path, data) =>
  berth.onNode(
    node,
    `f=/host/test-models/${path}; mkdir -p "$(dirname "$f")"; cat >"$f.part"; mv "$f.part" "$f"`,
    data,
  );
const resident = async () => (await mcp.call("get_status")).resident.map(({ model, node }) => `${model} ${node}`);

beforeAll(async () => {
  await berth.prepare();
  [first, second, third] = berth.nodes;
  for (const [name, node] of Object.entries({ first, second, third }))
    await berth.kubectl(["label", "node", node, `test/name=${name}`, `test/lasts=${node !== third}`]);
  hub = await startModelHost(berth.host);
  hub.add("Qwen/Qwen2.5-0.5B-Instruct-GGUF/qwen-q4_k_m.gguf", generate("qwen", "tiny", 5));
  const [one, two] = [generate("one", "tiny", 1), generate("two", "tiny", 2)];
  for (const node of berth.nodes) {
    await put(node, "plain/hub.crt", hub.ca);
    await put(node, "plain/one.gguf", one);
    await put(node, "plain/two.gguf", two);
  }
  await put(first, "plain/slow.gguf", generate("slow", "small", 3));
  await put(second, "'auto/Found Model.gguf'", two);

  const hostPath = (name) => ({ hostPath: { path: `${FOLDER}/${name}`, type: "DirectoryOrCreate" } });
  const lasting = { nodeSelector: { "test/lasts": "true" } };
  values = {
    operator: { ...lasting, certificateLifetime: `${CERTIFICATE_SECONDS}s` },
    gateway: lasting,
    agent: {
      modelFolders: { plain: { volume: hostPath("plain") }, auto: { volume: hostPath("auto"), autoPlace: true } },
      allowedHosts: [berth.host],
      env: [
        { name: "HF_ENDPOINT", value: hub.hubUrl },
        { name: "NODE_EXTRA_CA_CERTS", value: "/models/plain/hub.crt" },
      ],
      pools: {
        large: { ...on("first"), hostPID: true },
        // Room for one model at a time.
        small: { ...on("second"), cpuMemory: "190Mi", hostPID: true },
        upstream: { ...on("third"), engineImage: ENGINE_IMAGE },
      },
    },
  };
  notes = await berth.install(values, { chart: berth.chartWithout("args") });
  await berth.untilReady(...berth.nodes);
  const token = await berth.cli("keys", "create", "tests", "--role", "admin", "--all-namespaces");
  await berth.connect({ token });
  mcp = await until("the Service", () => berth.mcp());
});
afterAll(async () => {
  hub?.close();
  await berth.dispose();
});

describe("installed", () => {
  test("helm test passes", async () => {
    expect(await helm("test", "berth", "--namespace", NAMESPACE)).toMatch(/Phase:\s+Succeeded/);
  });

  test("the commands in the notes lead to a first answer", async () => {
    const commands = notes.match(/^ {4}\S.*/gm).join("\n");
    const { stdout } = await promisify(execFile)("bash", ["-ec", `trap 'kill $(jobs -p) || true' EXIT\n${commands}`]);
    expect(JSON.parse(/^\{.*/m.exec(stdout)[0])).toMatchObject({ model: "qwen", usage: { completion_tokens: 64 } });
  });

  test("models swap through the Service, over OpenAI's API and over MCP", async () => {
    for (const name of ["one", "two"])
      await berth.place(name, { source: `file:///models/plain/${name}.gguf`, ...on("second") });
    for (const name of ["one", "two"]) {
      text[name] = await berth.ask(name);
      expect((await resident()).filter((home) => home.endsWith(second))).toEqual([`${name} ${second}`]);
    }
    expect(text.one).not.toBe(text.two);
    expect(await mcp.call("switch_model", { model: "one" })).toMatchObject({ homes: [{ unloaded: ["default/two"] }] });
    const question = { messages: [{ role: "user", content: "Hello" }], max_tokens: 4, temperature: 0 };
    expect((await mcp.call("chat_completion", { model: "two", ...question })).content).toBe(text.two);
  });

  test("the agent serves from inside an engine's image", async () => {
    await berth.place("upstream", { source: "file:///models/plain/one.gguf", ...on("third") });
    expect(await berth.ask("upstream")).toBe(text.one);
    expect((await berth.pods("agent", third))[0].spec.containers[0].image).toBe(ENGINE_IMAGE);
  });

  test("a file in an autoPlace folder is served under its name, and its placement comes and goes with it", async () => {
    expect(await berth.ask("Found Model")).toBe(text.two);
    await berth.onNode(second, "chmod 700 /host/test-models/auto");
    await expect.poll(async () => (await berth.readiness(second)).message).toContain("A model folder cannot be read");
    await sleep(1000);
    expect(await berth.get("found-model")).toBeDefined();
    await berth.onNode(second, "cd /host/test-models/auto; chmod 755 .; mv 'Found Model.gguf' renamed.gguf");
    await expect.poll(() => berth.get("found-model")).toBeUndefined();
    await berth.settled("renamed");
    expect(await berth.ask("renamed")).toBe(text.two);
  });

  test("a download outlives its pod, and a request waits for the next one", async () => {
    const [{ head }] = (await berth.get("qwen")).status.homes;
    const [before, requests, [pod]] = [await berth.ask("qwen"), hub.requests.length, await berth.pods("agent", head)];
    await berth.kubectl(["delete", "pod", "--namespace", NAMESPACE, pod.metadata.name]);
    expect(await berth.ask("qwen")).toBe(before);
    expect((await berth.get("qwen")).status.homes).toMatchObject([{ head }]);
    expect(hub.requests).toHaveLength(requests);
  });

  test("a model too large for any one node answers across all three, as the same split does when wired by hand", async () => {
    const limit = (bytes) =>
      Promise.all(
        berth.nodes.map(async (name) => {
          const [{ totalBytes }] = (await berth.kube.get(GPU_NODES, { name })).status.devices;
          await berth.kube.patch(GPU_NODES, { name }, { spec: { reserve: bytes && totalBytes - bytes } });
          const allocatable = async () =>
            (await berth.kube.get(GPU_NODES, { name })).status.devices[0].allocatableBytes;
          await expect.poll(allocatable).toBe(bytes ?? totalBytes);
        }),
      );
    onTestFinished(async () => {
      await berth.remove("split");
      await limit(null);
      // A GpuNode that has been edited outlives its Node, which a later test must not meet.
      await berth.kube.delete(GPU_NODES, { name: third });
      await berth.untilReady(third);
      for (const name of ["one", "two", "upstream"]) await expect.poll(() => berth.ask(name)).toBeTruthy();
    }, 120_000);
    await limit(110 * MiB);
    const { status } = await berth.place("split", { source: "file:///models/plain/slow.gguf", contextLength: 1024 });
    expect(status.homes, findCondition({ status }, "Ready").message).toHaveLength(1);
    const [home] = status.homes;
    expect(home.shards.map(({ node }) => node).sort()).toEqual(berth.nodes);
    const answer = await berth.ask("split", { max_tokens: 16 });

    const addresses = [];
    for (const { node } of home.shards.slice(1)) {
      const [worker] = await berth.items("pods", "--selector=app=shell", `--field-selector=spec.nodeName=${node}`);
      await berth.onNode(node, "timeout 90 ggml-rpc-server --host 0.0.0.0 >/dev/null 2>&1 &");
      addresses.push(`${worker.status.podIP}:50052`);
    }
    const counts = home.shards.slice(1).map(({ layers }) => layers);
    const server = `llama-server -m /host/test-models/plain/slow.gguf -c 1024 --fit off --rpc ${addresses} -ngl ${counts[0] + counts[1]} -ts ${counts}`;
    await berth.onNode(first, `sleep 2; timeout 90 ${server} --port 8080 >/dev/null 2>&1 &`);
    const body = JSON.stringify({ messages: HELLO, max_tokens: 16, temperature: 0 });
    const ask = `node -e 'fetch("http://127.0.0.1:8080/v1/chat/completions", { method: "POST", body: process.argv[1] }).then((reply) => reply.text()).then(console.log)' '${body}'`;
    await expect.poll(async () => JSON.parse(await berth.onNode(first, ask)).choices[0].message.content).toBe(answer);
  });

  test("an agent outside the cluster joins with one command, and serves", async () => {
    const command = await berth.cli("invite", "desktop", "--address", `${berth.host}:18423`);
    const flags = ["--models-dir", berth.modelsDir, "--device-memory", "1Gi", "--state-dir", join(berth.dir, "guest")];
    const agent = berth.spawn(
      ...command.split(" ").slice(1),
      ...flags,
      "--llama-server",
      `${await defaultLlama()}/llama-server`,
    );
    await berth.untilReady("desktop");
    await berth.place("at-home", { source: `file://${berth.modelsDir}/one.gguf` });
    expect(await berth.ask("at-home")).toBeTruthy();
    expect(await resident()).toContain("at-home desktop");
    await agent.stop();
    await berth.remove("at-home");
    await berth.kube.delete(GPU_NODES, { name: "desktop" });
  });
});

describe("safe by default", () => {
  test("certificates are replaced, and the old ones expire, with no request dropped", async () => {
    const certificate = async () =>
      new X509Certificate(JSON.parse(await berth.onNode(second, "cat /host/berth/agent/credentials.json")).cert);
    const before = await certificate();
    // Abandoned streams break their connections, so that new ones are made all along.
    const abandon = async () => {
      const gone = new AbortController();
      await berth.stream("one", { max_tokens: 2000 }, { signal: gone.signal }).begun;
      gone.abort();
    };
    const stop = keepSampling(async () => (await abandon(), berth.ask("one")), 100);
    await sleep((CERTIFICATE_SECONDS + 5) * 1000);
    expect(new Set(await stop())).toEqual(new Set([text.one]));
    expect(Date.parse(before.validTo)).toBeLessThan(Date.now());
    expect((await certificate()).publicKey.equals(before.publicKey)).toBe(false);
    expect(await mcp.call("get_status")).toMatchObject({ unreachable: [] });
  });

  test("an agent is not root, cannot write to its image or its model folders, and has no Kubernetes rights", async () => {
    expect(await berth.inAgent(second, "id -u; grep CapEff /proc/self/status")).toMatch(/^48420\nCapEff:\s+0+$/);
    await berth.onNode(second, "chmod 777 /host/test-models/plain");
    for (const path of ["/opt/berth/x", "/models/plain/x"])
      await expect(berth.inAgent(second, `touch ${path}`)).rejects.toThrow(/Read-only file system/);
    await expect(berth.inAgent(second, "ls /var/run/secrets")).rejects.toThrow(/No such file/);
    const token = await berth.inAgent(second, "cat /var/run/berth/token");
    await expect(berth.openaiAs(token).models.list()).rejects.toMatchObject({ status: 401 });
    const rights = (account) =>
      berth.kubectl([
        "auth",
        "can-i",
        "--list",
        `--as=system:serviceaccount:${NAMESPACE}:${account}`,
        "--namespace",
        NAMESPACE,
      ]);
    expect(await rights("berth-agent")).toBe(await rights("default"));
  });

  test("an agent that sees the host's processes cannot read the operator's or the gateway's tokens", async () => {
    const script = `for pid in $(grep -lzxE 'operator|gateway' /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3); do
      ls /proc/$pid/root/var/run/secrets 2>&1 || true; done`;
    const seen = (await Promise.all([first, second].map((node) => berth.inAgent(node, script)))).join("\n").trim();
    for (const line of seen.split("\n")) expect(line).toContain("Permission denied");
  });

  test("an engine opens no port, so that only its agent reaches it", async () => {
    await berth.ask("one");
    const listening = await berth.inAgent(second, "cat /proc/net/tcp /proc/net/tcp6 | awk '$4 == \"0A\" { print $2 }'");
    expect(
      listening
        .split("\n")
        .map((address) => parseInt(address.split(":")[1], 16))
        .sort(),
    ).toEqual([8423, 8424, 8425]);
  });

  test("no other pod reads the metrics", async ({ skip }) => {
    skip(!berth.isKind, "only the kind cluster enforces NetworkPolicies");
    const [{ status }] = await berth.pods("agent", second);
    const read = `fetch("http://${status.podIP}:8425/metrics", { signal: AbortSignal.timeout(3000) })`;
    await expect(berth.onNode(first, `node -e '${read}'`)).rejects.toThrow(/TimeoutError|fetch failed/);
  });

  test("the operator reads Secrets only where it is told to, and says so", async () => {
    await berth.kubectl(["create", "namespace", "team"]);
    const spec = { source: "hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF", tokenSecretRef: { name: "hub" } };
    expect(findCondition(await berth.place("gated", spec, "team"), "Ready").message).toMatch(
      /add team to the chart's tokenNamespaces/,
    );
    expect(findCondition(await berth.place("gated", spec), "Ready").message).toMatch(/default\/hub does not exist/);
    await Promise.all([berth.remove("gated", "team"), berth.remove("gated")]);
  });

  test("each change records who asked, with kubectl as through the gateway", async () => {
    const requester = async () => (await berth.get("recorded")).metadata.annotations[REQUESTED_BY];
    await berth.kubectl([
      "create",
      "rolebinding",
      "people",
      "--clusterrole=berth-operator",
      "--user=creator",
      "--user=editor",
    ]);
    await berth.kubectl(
      ["create", "--as=creator", "-f", "-"],
      JSON.stringify(placement("recorded", { source: "file:///models/plain/one.gguf" })),
    );
    expect(await requester()).toBe("creator");
    await berth.kubectl(["annotate", "--as=editor", "--overwrite", "mp/recorded", `${REQUESTED_BY}=someone`]);
    expect(await requester()).toBe("creator");
    await berth.kubectl([
      "patch",
      "--as=editor",
      "mp/recorded",
      "--type=merge",
      "--patch",
      '{"spec": {"priority": 1}}',
    ]);
    expect(await requester()).toBe("editor");
    await mcp.call("load_model", { model: "recorded", context_length: 512 });
    expect(await requester()).toMatch(/^berth:key:tests:/);
    await berth.remove("recorded");
  });
});

describe("upgraded", () => {
  test("a stream ends whole though every pod is replaced, no request fails, and the new field is stored", async () => {
    const withArgs = placement("tuned", {
      source: "file:///models/plain/one.gguf",
      args: ["--top-k", "1"],
      ...on("second"),
    });
    await expect(berth.apply(withArgs)).rejects.toThrow(/unknown field "spec.args"/);
    await berth.place("slow", { source: "file:///models/plain/slow.gguf", ...on("first") });
    const everyPod = async () =>
      (await Promise.all(["operator", "gateway", "agent"].map((part) => berth.pods(part)))).flat();
    const old = new Set((await everyPod()).map(({ metadata }) => metadata.uid));
    const oldPods = async () => (await everyPod()).filter(({ metadata }) => old.has(metadata.uid));

    const stream = berth.stream("slow", { max_tokens: 1000, ignore_eos: true });
    await stream.begun;
    // Held in mid-answer, so that the stream outlasts the rollout on a machine of any speed.
    const signalEngine = (signal) =>
      berth.inAgent(
        first,
        `kill -${signal} $(grep -lz '^/models/plain/slow[.]gguf' /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3)`,
      );
    await signalEngine("STOP");
    // A connection for each: any server may close an idle one just as a client uses it, which clients retry.
    const stop = keepSampling(() => berth.ask("one", {}, { headers: { connection: "close" } }), 500);
    const upgraded = berth.install(values);
    await until(
      "every old pod to be told to stop",
      async () => (await oldPods()).every(({ metadata }) => metadata.deletionTimestamp),
      120_000,
    );
    expect(stream.finishReason).toBeUndefined();
    const waiting = berth.ask("slow");
    await sleep(12_000);
    await signalEngine("CONT");
    expect(await stream.done).toMatchObject({ finishReason: "length" });
    expect(await waiting).toBe(stream.tokens.slice(0, 4).join(""));
    await upgraded;
    expect(new Set(await stop())).toEqual(new Set([text.one]));
    await expect.poll(oldPods).toEqual([]);

    await berth.apply(withArgs);
    expect((await berth.settled("tuned")).spec.args).toEqual(["--top-k", "1"]);
    // The client was initialised before its gateway was replaced.
    expect((await mcp.call("load_model", { model: "tuned" })).phase).toBe("Succeeded");
  });

  test("a model whose engine keeps failing is mended by an edit, without waiting out the back-off", async () => {
    await berth.edit("tuned", { args: ["--rope-scaling", "sideways"] });
    await expect
      .poll(() => berth.ask("tuned").catch(String))
      .toMatch(/rope-scaling[^]*not be started again for 1\d(\.\d)?s/);
    await berth.edit("tuned", { args: ["--rope-scaling", "none"] });
    expect(await berth.ask("tuned")).toBe(text.one);
  });

  test("with the three values files, each node says exactly what it lacks, and serves once it has it", async ({
    skip,
  }) => {
    const { cards } = await readHostGpus();
    skip(
      cards.some(({ vendorId }) => ["0x10de", "0x1002"].includes(vendorId)),
      "pods would see this machine's own card",
    );
    const options = ["nvidia", "amd", "cpu"].flatMap((name) => ["--values", `${CHART}/values-${name}.yaml`]);
    const install = (pools) =>
      berth.install(
        { ...values, agent: { ...values.agent, pools: { nvidia: { engineImage: ENGINE_IMAGE }, ...pools } } },
        { options },
      );
    const runtimeClass = (handler) => ({
      apiVersion: "node.k8s.io/v1",
      kind: "RuntimeClass",
      metadata: { name: "nvidia" },
      handler,
    });
    await berth.kubectl(["label", "node", first, "nvidia.com/gpu.present=true"]);
    await berth.kubectl(["label", "node", third, "feature.node.kubernetes.io/amd-gpu=true"]);
    await expect(install({})).rejects.toThrow(/no RuntimeClass "nvidia"/);

    await berth.apply(runtimeClass("nvidia"));
    await berth.kube.delete(GPU_NODES, { name: first });
    await install({});
    await expect
      .poll(() => berth.readiness(third))
      .toMatchObject({ reason: "NoGpu", message: expect.stringContaining("no AMD card") });
    await expect.poll(() => berth.readiness(first)).toMatchObject({ status: "False", reason: "RuntimeMissing" });
    await expect(helm("test", "berth", "--namespace", NAMESPACE)).rejects.toThrow(/berth-test/);
    expect(await berth.kubectl(["logs", "berth-test", "--namespace", NAMESPACE])).toContain("NVIDIA Container Toolkit");
    expect(await berth.ask("one")).toBe(text.one);

    // No card is at hand: NVIDIA's pool gets a runtime that starts it, and AMD's is shown the software Vulkan device.
    await install({
      nvidia: { engineImage: ENGINE_IMAGE, runtimeClassName: "" },
      amd: { env: [{ name: "GGML_VK_VISIBLE_DEVICES", value: "0" }] },
    });
    await expect
      .poll(() => berth.readiness(first))
      .toMatchObject({ reason: "NoGpu", message: expect.stringContaining("no NVIDIA card") });
    await berth.untilReady(third);
    await expect
      .poll(async () => (await berth.get("upstream")).status.homes)
      .toMatchObject([{ shards: [{ device: "Vulkan0" }] }]);
    expect(await berth.ask("upstream")).toBeTruthy();
  });
});

describe("uninstalled", () => {
  test("a model whose node is gone is deleted at once, and the GpuNode goes with its Node", async () => {
    await berth.cutOff(third);
    await expect.poll(() => berth.readiness(third)).toMatchObject({ status: "False" });
    await berth.kubectl(["delete", "mp/upstream", "--timeout=10s"]);
    await berth.kubectl(["delete", "node", third]);
    await expect.poll(() => berth.kube.get(GPU_NODES, { name: third })).toBeUndefined();
  });

  test("resources, keys, model files and downloads stay, and serve again after the next install", async () => {
    const files = () =>
      Promise.all(
        [first, second].map((node) =>
          berth.onNode(node, "find /host/test-models /host/berth -name '*.gguf' | sort | xargs cksum"),
        ),
      );
    const before = await files();
    expect(before.join()).toMatch(/downloads\/default\//);
    await helm("uninstall", "berth", "--namespace", NAMESPACE);
    await expect
      .poll(() =>
        berth.items(
          "pods",
          "--namespace",
          NAMESPACE,
          "--field-selector",
          `spec.nodeName!=${third},status.phase!=Failed`,
        ),
      )
      .toEqual([]);
    expect(await files()).toEqual(before);
    expect((await berth.get("one")).spec.source).toBe("file:///models/plain/one.gguf");

    await berth.install({ ...values, agent: { ...values.agent, pools: {} } });
    await expect.poll(() => berth.ask("one")).toBe(text.one);
  });
});
