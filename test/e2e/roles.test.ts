import { hash } from "node:crypto";
import { pino } from "pino";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { API_KEYS } from "../../src/api/api-key.ts";
import { GPU_TASKS } from "../../src/api/gpu-task.ts";
import { REQUESTED_BY } from "../../src/api/resource.ts";
import { buildGateway } from "../../src/gateway/app.ts";
import { Metrics } from "../../src/runtime/metrics.ts";
import { Berth, HELLO, placement } from "../support/berth.ts";
import { until } from "../support/processes.ts";

const berth = new Berth();
const LADDER = ["viewer", "user", "operator", "admin"];
/** Each role in all namespaces; an administrator of another namespace; and a key with no role. */
const KEYS = {
  ...Object.fromEntries(LADDER.map((role) => [role, ["--role", role, "--all-namespaces"]])),
  outsider: ["--role", "admin", "--namespace", "other"],
  nobody: ["--role", "none"],
};
const [keys, users] = [{}, {}];
let source;

const andAbove = (role) => LADDER.slice(LADDER.indexOf(role));
const fetchAs = (token, path, body) => berth.fetch(path, { body, headers: { authorization: `Bearer ${token}` } });
const task = (spec, metadata = {}) =>
  JSON.stringify({
    apiVersion: GPU_TASKS.apiVersion,
    kind: "GpuTask",
    metadata: { generateName: "t-", ...metadata },
    spec,
  });

beforeAll(async () => {
  source = berth.generate("chat");
  berth.generate("embedder", "embedding");
  berth.generate("ranker", "rerank");
  await berth.start(["--device-memory", "1Gi"]);
  await berth.kubectl(["create", "namespace", "other"]);
  for (const [name, flags] of Object.entries(KEYS)) keys[name] = await berth.cli("keys", "create", name, ...flags);
  for (const { name, user } of JSON.parse(await berth.cli("keys", "list", "--json"))) users[name] = user;
  await Promise.all(["chat", "embedder", "ranker"].map((name) => berth.settled(name)));
});
afterAll(() => berth.dispose());

describe("every route against every role", () => {
  const chat = {
    model: "default/chat",
    messages: HELLO,
    prompt: "Hi",
    input: "Hi",
    max_tokens: 1,
    max_output_tokens: 1,
  };
  /** The least role that is served, and the body of a POST. */
  const ROUTES = {
    "/v1/chat/completions": ["user", chat],
    "/v1/completions": ["user", chat],
    "/v1/responses": ["user", chat],
    "/v1/messages": ["user", chat],
    "/v1/messages/count_tokens": ["user", chat],
    "/v1/embeddings": ["user", { model: "default/embedder", input: "hi" }],
    "/v1/rerank": ["user", { model: "default/ranker", query: "hi", documents: ["ho"] }],
    "/v1/models": ["user"],
    "/v1/models/*": ["viewer"],
    "/metrics": ["viewer"],
  };

  test("the table has every route", async () => {
    const app = buildGateway({
      log: pino({ enabled: false }),
      metrics: new Metrics(),
      allowedOrigins: [],
      maxConnections: 1,
    });
    const routes = new Set();
    app.addHook("onRoute", ({ url }) => routes.add(url));
    await app.ready();
    expect([...routes].sort()).toEqual([...Object.keys(ROUTES), "/mcp"].sort());
  });

  test.each(Object.entries(ROUTES))("%s", async (route, [least, body]) => {
    const path = route.replace("*", "default/chat");
    const served = [];
    for (const [name, key] of Object.entries(keys)) {
      const response = await fetchAs(key, path, body);
      const isEmptyList = (await response.text()).includes('"data":[]');
      if (response.ok && !isEmptyList) served.push(name);
      else expect([200, 403, 404]).toContain(response.status);
    }
    expect(served).toEqual(andAbove(least));
    for (const token of ["", "wrong", "berth_wrong"]) expect((await fetchAs(token, path, body)).status).toBe(401);
  });
});

describe("every tool against every role", () => {
  const model = "default/chat";
  const pendingTask = async () => {
    await berth.apply(placement("unreachable", { source, nodeSelector: { no: "such" } }));
    const { metadata } = await berth.kube.create(
      GPU_TASKS,
      JSON.parse(task({ action: "Unload", model: "unreachable" })),
      "default",
    );
    return { task: `default/${metadata.name}` };
  };
  /** The least role that is served, the arguments, and for a list, what it must show. */
  const TOOLS = {
    list_models: ["viewer", () => ({}), ({ models, unplacedFiles }) => models.length + unplacedFiles.length],
    get_status: ["viewer", () => ({}), ({ modelCount, resident }) => modelCount + resident.length],
    get_cluster_details: ["viewer", () => ({}), ({ nodes, homes }) => nodes.length + homes.length],
    get_host_memory_status: ["viewer", () => ({}), ({ nodes }) => nodes.length],
    get_page_cache_residency: ["viewer", () => ({}), ({ files, totalBytes }) => files.length + totalBytes],
    get_warm_plan: ["viewer", () => ({}), ({ nodes }) => nodes.length],
    get_switch_history: ["viewer", () => ({}), ({ swaps }) => swaps.length],
    get_task: ["viewer", pendingTask],
    audit_memory_headroom: ["viewer", () => ({ model })],
    plan_tensor_split: ["viewer", () => ({ model })],
    detect_mmap_lock_failure: ["viewer", () => ({ code_content: "llama-server -m chat.gguf" })],
    synthesize_launch_args: ["viewer", () => ({ code_content: "llama-server -m chat.gguf" })],
    chat_completion: ["user", () => ({ model, messages: HELLO, max_tokens: 1 })],
    load_model: ["operator", () => ({ model })],
    switch_model: ["operator", () => ({ model })],
    unload_model: ["operator", () => ({ model })],
    prewarm_models: ["operator", () => ({ model })],
    run_model_switch_benchmark: ["operator", () => ({ models: [model, "default/embedder"], iterations: 1 })],
    cancel_task: ["operator", pendingTask],
    remove_model: [
      "operator",
      async () => (await berth.apply(placement("spare", { source })), { model: "default/spare" }),
    ],
    cordon_node: ["admin", () => ({ node: "node-1", cordoned: false })],
  };

  test("the table has every tool", async () => {
    const { tools } = await (await berth.mcp()).client.listTools();
    expect(tools.map(({ name }) => name).sort()).toEqual(Object.keys(TOOLS).sort());
    await expect(berth.mcp("berth_wrong")).rejects.toMatchObject({ code: 401 });
  });

  test.each(Object.entries(TOOLS))("%s", async (tool, [least, prepare, shows = () => true]) => {
    const served = [];
    for (const [name, key] of Object.entries(keys)) {
      const { call } = await berth.mcp(key);
      await call(tool, await prepare()).then(
        (result) => shows(result) && served.push(name),
        ({ message }) => expect(message).toMatch(/ may not | may see\./),
      );
    }
    expect(served).toEqual(andAbove(least));
  });

  test("load_model creates and edits nothing for a caller that may only ask", async () => {
    const { call } = await berth.mcp(keys.user);
    await expect(call("load_model", { model: "new", source })).rejects.toThrow(/may not create modelplacements/);
    await expect(call("load_model", { model, context_length: 64 })).rejects.toThrow(/may not patch ModelPlacement/);
    expect([await berth.get("new"), (await berth.get("chat")).metadata.generation]).toEqual([undefined, 1]);
  });
});

describe("namespaces", () => {
  test("a task for a whole node needs the right to update it, with kubectl as over MCP", async () => {
    await berth.place("own", { source }, "other");
    await Promise.all([berth.ask("chat"), berth.ask("other/own")]);
    const create = (key) =>
      berth.kubectl(
        ["create", `--as=${users[key]}`, "--namespace=other", "-f", "-"],
        task({ action: "Unload", node: "node-1" }),
      );
    for (const key of ["outsider", "operator"])
      await expect(create(key)).rejects.toThrow(/needs the verb update on the GpuNode node-1/);

    const { call } = await berth.mcp(keys.outsider);
    expect((await call("unload_model", { node: "node-1" })).homes).toMatchObject([{ unloaded: ["other/own"] }]);
    expect(await call("unload_model", { node: "node-9" })).toMatchObject({ phase: "Succeeded", homes: [] });
    await call("switch_model", { model: "own" });
    expect(await berth.resident()).toContain("chat");
    await create("admin");
    await expect.poll(() => berth.resident()).toEqual([]);
  });

  test("a model that the caller may not see is refused in the same words as one that does not exist", async () => {
    const { call } = await berth.mcp(keys.nobody);
    for (const more of [{}, { source }, { source: "hf://a/b" }]) {
      const refusal = (name) =>
        call("load_model", { model: `other/${name}`, ...more }).catch(({ message }) => message.replace(name, ""));
      expect(await refusal("own")).toBe(await refusal("absent"));
    }
  });

  test("only the cluster's administrator can name another as the requester, and a deletion through the gateway leaves an Event", async () => {
    const create = (requester) =>
      berth.kubectl(
        ["create", `--as=${users.operator}`, "-f", "-"],
        task({ action: "Unload" }, { annotations: { [REQUESTED_BY]: requester } }),
      );
    await expect(create(users.admin)).rejects.toThrow(/may name only you/);
    await create(users.operator);
    const restored = task({ action: "Unload" }, { annotations: { [REQUESTED_BY]: users.operator } });
    await berth.kubectl(["create", "-f", "-"], restored);
    expect(await berth.kubectl(["get", "events", "--field-selector=involvedObject.name=spare"])).toContain(
      `${users.operator} asked`,
    );
  });
});

describe("API keys", () => {
  const statusOf = async (key) => (await fetchAs(key, "/v1/models/default/chat")).status;

  test("only a key's hash is stored, and the list shows its role", async () => {
    expect(
      await berth.kubectl(["get", "apikeys,secrets,rolebindings", "--all-namespaces", "--output=json"]),
    ).not.toContain(keys.user.slice(-32));
    expect(await berth.cli("keys", "list")).toMatch(/^outsider +berth:key:outsider:\w+ +admin in other +\S+Z +never$/m);
    expect(JSON.parse(await berth.cli("keys", "list", "--json"))).toContainEqual(
      expect.objectContaining({ name: "user", roles: ["user in all namespaces"] }),
    );
    expect(berth.log("gateway")).not.toContain(keys.user.slice(-32));
  });

  test("a key ends when it is revoked, and when it expires", async () => {
    const [revoked, brief] = [
      await berth.cli("keys", "create", "revoked"),
      await berth.cli("keys", "create", "brief", "--expires", "3s"),
    ];
    expect([await statusOf(revoked), await statusOf(brief)]).toEqual([200, 200]);
    await berth.cli("keys", "revoke", "revoked");
    await expect
      .poll(async () => [await statusOf(revoked), await statusOf(brief)], { timeout: 5000 })
      .toEqual([401, 401]);
    await expect(berth.cli("keys", "revoke", "revoked")).rejects.toThrow(/no key "revoked"/);
  });

  test("a new key does not inherit the role of a deleted one of its name", async () => {
    await berth.cli("keys", "create", "reused", "--role", "admin", "--all-namespaces");
    await expect(berth.cli("keys", "create", "reused")).rejects.toThrow(/already a key "reused"/);
    await berth.kube.delete(API_KEYS, { name: "reused" });
    expect(await statusOf(await berth.cli("keys", "create", "reused", "--role", "none"))).toBe(404);
  });

  test("whoever may write ApiKeys cannot take over a key's bindings", async () => {
    await berth.cli("keys", "create", "mighty", "--role", "admin", "--all-namespaces");
    await berth.kube.patch(API_KEYS, { name: "mighty" }, { spec: { sha256: hash("sha256", "berth_mine") } });
    await expect.poll(() => statusOf("berth_mine")).toBe(404);
  });

  test("a mistake is named, and leaves no key behind", async () => {
    await expect(berth.cli("keys", "create", "My Key")).rejects.toThrow(/lower-case letters/);
    await expect(berth.cli("keys", "create", "lost", "--namespace", "nowhere")).rejects.toThrow(/"nowhere" not found/);
    expect(await berth.kube.get(API_KEYS, { name: "lost" })).toBeUndefined();
  });

  test("a service account's token may be for the gateway alone, and not for anyone else", async () => {
    await berth.kubectl(["create", "serviceaccount", "app"]);
    await berth.kubectl(["create", "rolebinding", "app", "--clusterrole=berth-viewer", "--serviceaccount=default:app"]);
    const tokenFor = async (audience) =>
      (await berth.kubectl(["create", "token", "app", `--audience=${audience}`])).trim();
    await until("the binding", async () => (await statusOf(await tokenFor("berth"))) === 200);
    expect(await statusOf(await tokenFor("another-service"))).toBe(401);
  });
});
