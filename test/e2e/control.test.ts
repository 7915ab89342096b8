import { existsSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { GPU_TASKS } from "../../src/api/gpu-task.ts";
import { MODEL_PLACEMENTS } from "../../src/api/model-placement.ts";
import { Berth, HELLO, placement } from "../support/berth.ts";
import { writeModel } from "../support/models.ts";
import { inRepo } from "../support/programs.ts";

const berth = new Berth();
const ON_FIRST = { nodeSelector: { "kubernetes.io/hostname": "node-1" } };
const source = {};
let mcp;

const task = (name, spec) => ({ apiVersion: "gpuberth.dev/v1alpha1", kind: "GpuTask", metadata: { name }, spec });
const heads = async (name) => (await berth.get(name)).status.homes.map(({ head }) => head).sort();

beforeAll(async () => {
  berth.generate("Found Model (Q8_0)", "tiny", 9);
  await berth.start(["--nodes", "2", "--device-memory", "260Mi", "--max-wait", "1s"]);
  mcp = await berth.mcp();
  for (const [index, name] of ["one", "two", "three"].entries()) source[name] = berth.generate(name, "tiny", index + 1);
  await berth.apply(
    placement("one", { source: source.one, ...ON_FIRST }),
    placement("two", { source: source.two, ...ON_FIRST }),
  );
  await Promise.all([berth.settled("one"), berth.settled("two")]);
});
afterAll(() => berth.dispose());

describe("kubectl", () => {
  test("a placement gets its defaults, its sizing and its home", async () => {
    const { spec, status } = await berth.get("one");
    expect(spec).toMatchObject({
      parallel: 4,
      kvCache: "f16",
      residency: "OnDemand",
      prewarm: "Auto",
      idleTimeout: "30m",
      priority: 0,
      replicas: 1,
    });
    expect(status).toMatchObject({
      memory: { kvBytes: 32 * 2 ** 20 },
      model: { family: "llama", quantization: "Q8_0", contextLength: 8192 },
    });
    expect(status.homes).toEqual([
      { head: "node-1", shards: [{ node: "node-1", device: "cpu", layers: 9, bytes: status.memory.totalBytes }] },
    ]);
  });

  test("get shows what is going on", async () => {
    await berth.apply(task("warm-up", { action: "Load", model: "one" }));
    await berth.kubectl(["wait", "--for=condition=Complete", "gputask/warm-up"]);
    await berth.kubectl(["wait", "--for=jsonpath={.status.phase}=Resident", "modelplacement/one"]);
    const table = await berth.kubectl(["get", "modelplacements,gpunodes,gputasks"]);
    expect(table).toMatch(/\/one +Resident +True +OnDemand +node-1 +1\d\d MiB/);
    expect(table).toMatch(/\/node-1 +True +false +CPU +260 MiB +default\/one/);
    expect(table).toMatch(/\/warm-up +Load +one +Succeeded .*Loaded in/);
  });

  test.each([
    [placement("bad", {}), /spec.source: Required/],
    [placement("bad", { source: "Qwen/Qwen3" }), /must be hf:\/\/OWNER\/REPO/],
    [placement("bad", { source: "hf://a/b", idleTimeout: "soon" }), /must be a duration such as 90s/],
    [placement("bad", { source: "hf://a/b", kvCache: "q5" }), /supported values: "f16", "q8_0", "q4_0"/],
    [placement("bad", { source: "hf://a/b", contextLenght: 1 }), /unknown field "spec.contextLenght"/],
    [placement("bad", { source: "file:///m.gguf\r" }), /must be hf:/],
    ...[
      ["--tools", "all"],
      ["--log-file=x"],
      ["--chat-template-file", "x"],
      ["-m"],
      ["--temp", "/etc/passwd"],
      ["--temp 1 --rpc"],
    ].map((args) => [
      placement("bad", { source: "hf://a/b", args }),
      /spec.args\[\d\].* must be a number, a plain word, or one of --seed/,
    ]),
    [task("bad", { action: "Load" }), /Load and Switch need a model/],
    [
      { apiVersion: "gpuberth.dev/v1alpha1", kind: "GpuNode", metadata: { name: "bad" }, spec: { reserve: "1GB" } },
      /must be a size such as 512Mi/,
    ],
    [task("bad", { action: "Prewarm", path: "/models/a.gguf" }), /path applies to Prewarm only, with a node/],
    [task("bad", { action: "Benchmark", models: ["one", "one"] }), /two different ones/],
    [task("bad", { action: "Load", model: "one", iterations: 2 }), /apply to Benchmark only/],
  ])("apply refuses a mistake in words (%#)", async (object, message) => {
    await expect(berth.apply(object)).rejects.toThrow(message);
  });

  test("every example is valid", async () => {
    const examples = readdirSync(inRepo("examples")).filter((name) => name.endsWith(".yaml"));
    expect(examples.length).toBeGreaterThan(3);
    await berth.kubectl(["create", "namespace", "team", "--save-config"]);
    expect(await berth.kubectl(["apply", "--dry-run=server", "-f", inRepo("examples")])).toContain("server dry run");
  });

  test("a reserve shrinks a device, and a model that no longer fits says why", async () => {
    const setReserve = (reserve) => berth.kube.patch(GPU_NODES, { name: "node-1" }, { spec: { reserve } });
    await setReserve("210Mi");
    await expect
      .poll(async () => findCondition(await berth.get("two"), "Ready").message)
      .toContain("available is 50 MiB");
    await setReserve(0);
    for (const name of ["one", "two"])
      await expect.poll(async () => findCondition(await berth.get(name), "Ready").status).toBe("True");
  });

  test("at rest, nothing is written", async () => {
    const versions = () =>
      Promise.all(
        [MODEL_PLACEMENTS, GPU_NODES, GPU_TASKS].map(async (kind) =>
          (await berth.kube.list(kind)).items.map(({ metadata }) => metadata.resourceVersion),
        ),
      );
    await sleep(1500);
    const before = await versions();
    await sleep(6000);
    expect(await versions()).toEqual(before);
  });
});

describe("sources and names", () => {
  test("a file in the model folder is served under its own name", async () => {
    expect(await berth.ask("Found Model (Q8_0)")).toBe(await berth.ask("default/found-model-q8-0"));
  });

  test("nothing outside the model folders can be named, by .. or by a link", async () => {
    const outside = writeModel(join(berth.dir, "outside.gguf"));
    symlinkSync(outside, join(berth.modelsDir, "escape.gguf"));
    symlinkSync("one.gguf", join(berth.modelsDir, "inside.gguf"));
    writeFileSync(join(berth.modelsDir, "page.gguf"), "<!DOCTYPE html><title>Sign in</title>");
    const verdict = async (name, path) => {
      const ready = findCondition(await berth.place(name, { source: `file://${berth.modelsDir}/${path}` }), "Ready");
      await berth.remove(name);
      return ready.status === "True" ? "ready" : ready.message;
    };
    expect(await verdict("dots", "../outside.gguf")).toContain("is outside the model folders");
    expect(await verdict("encoded", "%2e%2e/outside.gguf")).toContain("is outside the model folders");
    expect(await verdict("link", "escape.gguf")).toContain("links to a file outside the model folders");
    expect(await verdict("missing", "none.gguf")).toContain("none.gguf does not exist");
    expect(await verdict("page", "page.gguf")).toContain("page.gguf is not a GGUF file: it is a web page");
    expect(await verdict("inside", "inside.gguf")).toBe("ready");
  });

  test("a name beats an alias, and the loser says so", async () => {
    const loser = await berth.place("rival", { source: source.three, aliases: ["one", "gpt-4o"] });
    expect(findCondition(loser, "AliasTaken").message).toBe('The alias "one" leads to default/one.');
    expect(await berth.ask("gpt-4o")).toBe(await berth.ask("rival"));
    expect(await berth.ask("one")).not.toBe(await berth.ask("rival"));
    await berth.remove("rival");
  });

  test.each([
    [{ body: "{not json" }, 400, /not valid JSON/],
    [{ body: { messages: HELLO } }, 400, /^model: /],
    [{ body: { model: "one" } }, 400, /^messages: /],
    [{ body: { model: "nope", messages: HELLO } }, 404, /no model "nope".*one, two/],
    [{ body: "x".repeat(33 * 2 ** 20) }, 413, /limit of 32 MiB/],
  ])("a bad request gets its status and its cause, and is not retried (%#)", async (init, status, message) => {
    const response = await berth.fetch("/v1/chat/completions", init);
    expect([response.status, response.headers.get("x-should-retry")]).toEqual([status, "false"]);
    expect((await response.json()).error).toMatchObject({
      message: expect.stringMatching(message),
      code: expect.any(String),
    });
  });
});

describe("rights", () => {
  test("everything but the health checks needs a valid token", async () => {
    for (const path of ["/v1/models", "/v1/chat/completions", "/mcp", "/metrics", "/other"]) {
      expect((await fetch(berth.url + path)).status).toBe(401);
      expect((await berth.fetch(path, { headers: { authorization: "Bearer wrong" } })).status).toBe(401);
    }
    for (const path of ["/healthz", "/readyz"]) expect((await fetch(berth.url + path)).status).toBe(200);
  });

  test("a caller sees and does only what its own RBAC allows, and its own namespace's names come first", async () => {
    await berth.kubectl(["apply", "-f", inRepo("examples/team-access.yaml")]);
    await berth.place("one", { source: source.three }, "team");
    const token = (await berth.kubectl(["create", "token", "app", "--namespace", "team"])).trim();
    const [openai, { call }] = [berth.openaiAs(token), await berth.mcp(token)];
    const ask = async (model) =>
      (await openai.chat.completions.create({ model, messages: HELLO, max_tokens: 4, temperature: 0 })).choices[0]
        .message.content;

    expect((await openai.models.list()).data).toMatchObject([{ id: "one", owned_by: "team" }]);
    expect(await ask("one")).toBe(await berth.ask("team/one"));
    expect(await ask("one")).not.toBe(await berth.ask("one"));
    await expect(ask("two")).rejects.toThrow(/404 .*There are: one\.$/);
    expect(await call("list_models")).toMatchObject({ models: [{ namespace: "team" }], unplacedFiles: [] });
    expect((await call("get_cluster_details")).nodes).toEqual([]);
    await expect(call("remove_model", { model: "one" })).rejects.toThrow(
      /team:app may not delete ModelPlacement team\/one/,
    );
    await expect(call("unload_model")).rejects.toThrow(/may not create gputasks/);
    await expect(call("cordon_node", { node: "node-1", cordoned: true })).rejects.toThrow(/may not patch GpuNode/);
    expect((await berth.fetch("/metrics", { headers: { authorization: `Bearer ${token}` } })).status).toBe(403);
    await berth.remove("one", "team");
  });

  test("a page on loopback passes its browser's preflight", async () => {
    const headers = { origin: "http://localhost:6274", "access-control-request-headers": "authorization" };
    const response = await fetch(`${berth.url}/mcp`, { method: "OPTIONS", headers });
    expect(Object.fromEntries(response.headers)).toMatchObject({
      "access-control-allow-origin": headers.origin,
      "access-control-allow-headers": "authorization",
    });
    expect(response.status).toBe(204);
  });

  test("a foreign origin is refused, and the log names the setting", async () => {
    expect((await berth.fetch("/mcp", { body: {}, headers: { origin: "https://elsewhere.example" } })).status).toBe(
      403,
    );
    await expect.poll(() => berth.log("gateway")).toContain("--allow-origin");
  });
});

describe("MCP", () => {
  test("the tools are as committed", async () => {
    await expect(JSON.stringify((await mcp.client.listTools()).tools, null, 2) + "\n").toMatchFileSnapshot(
      "__snapshots__/tools.json",
    );
  });

  test("load_model creates a placement for a file that had none, and records who asked", async () => {
    expect((await mcp.call("list_models")).unplacedFiles).toContainEqual({
      node: "node-1",
      source: source.three,
      sizeBytes: expect.any(Number),
    });
    const progress = [];
    const loaded = await mcp.call(
      "load_model",
      { model: "Three:Q8", source: source.three, context_length: 512 },
      { onprogress: ({ message }) => progress.push(message) },
    );
    expect(loaded).toMatchObject({ phase: "Succeeded", finished: true, homes: [{ model: "default/three-q8" }] });
    expect(progress.at(-1)).toContain("Loaded in");
    expect(await berth.get("three-q8")).toMatchObject({
      metadata: { annotations: { "gpuberth.dev/requested-by": "berth-admin" } },
      spec: { contextLength: 512, aliases: ["Three:Q8"] },
    });
    expect((await mcp.call("list_models")).models).toContainEqual(
      expect.objectContaining({ name: "three-q8", phase: "Resident", family: "llama", contextLength: 512 }),
    );
    expect(await mcp.call("get_task", { task: loaded.task })).toEqual(loaded);
    expect((await mcp.call("load_model", { model: "Three:Q8" })).message).toBe("It was loaded already.");

    await mcp.call("load_model", { model: "three-q8", kv_cache: "q8_0" });
    expect(
      [...berth.engines("node-1"), ...berth.engines("node-2")].find(({ model }) => model === "three-q8").command,
    ).toContain("--cache-type-k q8_0");
    expect(await mcp.call("remove_model", { model: "three-q8" })).toEqual({ removed: "default/three-q8" });
    expect(await berth.get("three-q8")).toBeUndefined();
    expect(existsSync(join(berth.modelsDir, "three.gguf"))).toBe(true);
  });

  test("load_model takes back an edit that fails, so the model goes on serving", async () => {
    const [{ spec }, text] = [await berth.get("two"), await berth.ask("two")];
    await expect(mcp.call("load_model", { model: "two", context_length: 500_000 })).rejects.toThrow(
      /needs an estimated.*back as it was/,
    );
    expect((await berth.get("two")).spec).toEqual(spec);
    expect(await berth.ask("two")).toBe(text);
  });

  test("load_model keeps a neighbour that fits, and switch_model unloads it", async () => {
    await mcp.call("unload_model");
    await mcp.call("load_model", { model: "one" });
    await mcp.call("load_model", { model: "two" });
    expect(await berth.resident()).toEqual(["one", "two"]);
    await mcp.call("unload_model", { model: "two" });

    const { homes } = await mcp.call("switch_model", { model: "two", keep_alive: "2s" });
    expect(homes).toMatchObject([{ unloaded: ["default/one"], ramHit: true }]);
    expect(Math.min(homes[0].swapMilliseconds, homes[0].tokensPerSecond)).toBeGreaterThan(0);
    expect((await mcp.call("get_status")).resident).toMatchObject([{ model: "two", node: "node-1", device: "cpu" }]);
    await expect.poll(() => berth.resident()).toEqual([]);
    expect((await mcp.call("unload_model")).message).toBe("Nothing was loaded.");
  });

  test("chat_completion swaps a model in, and without one asks the only resident", async () => {
    await mcp.call("unload_model");
    const question = { messages: HELLO, max_tokens: 4, temperature: 0 };
    await expect(mcp.call("chat_completion", question)).rejects.toThrow(/No chat model is loaded.*one, two/);
    const named = await mcp.call("chat_completion", { ...question, model: "two" });
    expect(named).toMatchObject({
      content: await berth.ask("two"),
      finishReason: "length",
      usage: { completionTokens: 4 },
    });
    expect(await mcp.call("chat_completion", question)).toMatchObject({ model: "two", content: named.content });
  });

  test("cancelling an unload that is waiting for an answer keeps the model", async () => {
    const client = new AbortController();
    await berth.stream("one", { max_tokens: 7000 }, { signal: client.signal }).begun;
    await berth.kube.create(GPU_TASKS, task("patient", { action: "Unload", model: "one" }), "default");
    await expect
      .poll(async () => (await berth.kube.get(GPU_TASKS, { name: "patient", namespace: "default" })).status?.progress)
      .toContain("Waiting for 1 answer");
    const loads = await berth.loads("one");
    expect(await mcp.call("cancel_task", { task: "default/patient" })).toEqual({
      task: "default/patient",
      cancelled: true,
    });
    await berth.ask("one");
    client.abort();
    expect(await berth.loads("one")).toBe(loads);
    await expect(mcp.call("get_task", { task: "patient" })).rejects.toThrow(/no task default\/patient/);
  });

  test("replicas get a home each, and cordon_node moves a model off its node", async () => {
    await berth.place("mobile", { source: source.three, replicas: 2 });
    expect(await heads("mobile")).toEqual(["node-1", "node-2"]);
    await berth.edit("mobile", { replicas: 1 });
    const [[from], text] = [await heads("mobile"), await berth.ask("mobile")];
    expect((await mcp.call("cordon_node", { node: from, cordoned: true })).models).toContain("mobile");
    await expect.poll(() => heads("mobile")).toEqual([from === "node-1" ? "node-2" : "node-1"]);
    expect(await berth.ask("mobile")).toBe(text);
    await expect.poll(() => berth.engines(from)).toEqual([]);
    await mcp.call("cordon_node", { node: from, cordoned: false });
  });

  test("get_cluster_details has each device's ledger and each home's layers", async () => {
    const { nodes, homes } = await mcp.call("get_cluster_details");
    expect(nodes.map(({ name }) => name)).toEqual(["node-1", "node-2"]);
    const [device] = nodes[0].devices;
    expect(device).toMatchObject({
      totalBytes: 260 * 2 ** 20,
      outsideBytes: null,
      note: expect.stringContaining("cannot be measured"),
    });
    expect(device.claimedBytes + device.availableBytes).toBe(device.totalBytes);
    expect(homes).toContainEqual(
      expect.objectContaining({
        model: "mobile",
        kvCache: "f16",
        shards: [expect.objectContaining({ firstLayer: 0, lastLayer: 8 })],
      }),
    );
  });

  test("a mistake is a result that says what to do, and an unknown tool a protocol error", async () => {
    await expect(mcp.call("switch_model", { model: "nope" })).rejects.toThrow(/There are: .*one, two/);
    await expect(mcp.call("switch_model", { model: "one", keep_alive: "long" })).rejects.toThrow(
      /duration such as 90s/,
    );
    await expect(mcp.call("get_status", { node: "node-9" })).rejects.toThrow(/There are: node-1, node-2/);
    await expect(mcp.call("no_such_tool")).rejects.toMatchObject({ code: -32602 });
  });
});

test("all three programs export metrics and log JSON, with no token or prompt there or in any status", async () => {
  const secrets = new RegExp(`${berth.token}|a-private-thought`);
  await berth.fetch("/v1/chat/completions", { body: '{"model": "two", "messages": a-private-thought' });
  await mcp.call("chat_completion", {
    model: "two",
    max_tokens: 1,
    messages: [{ role: "user", content: "a-private-thought" }],
  });
  await expect(berth.openaiAs("a-private-thought").models.list()).rejects.toThrow(/401/);
  await berth.ask("two", { messages: [{ role: "user", content: "a-private-thought" }] });
  expect(
    await berth.metric("gateway", "berth_requests_total", { model: "default/two", outcome: "ok" }),
  ).toBeGreaterThan(0);
  expect(await berth.metric("operator", "berth_operator_leader")).toBe(1);
  expect(await berth.metric("node-1", "berth_device_memory_bytes")).toBe(260 * 2 ** 20);
  for (const part of ["gateway", "operator", "node-1"]) {
    const log = berth.log(part);
    for (const line of log.trim().split("\n")) expect(JSON.parse(line)).toHaveProperty("level");
    const metrics = await (await fetch(berth.part(part).metricsUrl, { headers: { "x-api-key": berth.token } })).text();
    expect(metrics).toContain("berth_");
    expect(log + metrics).not.toMatch(secrets);
  }
  expect(
    berth.output + (await berth.kubectl(["get", "berth,events", "--all-namespaces", "--output=json"])),
  ).not.toMatch(secrets);
});
