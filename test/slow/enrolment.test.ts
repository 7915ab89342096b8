import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { status } from "@grpc/grpc-js";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { freePort } from "../../src/runtime/ports.ts";
import { createKeyPair } from "../../src/rpc/certificates.ts";
import { callUnary, dial, dialAnonymously } from "../../src/rpc/channel.ts";
import { AuthorityClient, OperatorClient } from "../../src/rpc/generated/berth.ts";
import { Keyring } from "../../src/rpc/keyring.ts";
import { placeScripted } from "../stand-ins/scripted-models.ts";
import { Berth } from "../support/berth.ts";
import { isRunning, processes, until } from "../support/processes.ts";
import { inRepo } from "../support/programs.ts";

const berth = new Berth();
const NAMESPACE = "berth-system";

const operatorAddress = (flag) => {
  const { command } = processes().find(({ pid }) => pid === berth.part("operator").pid);
  return `127.0.0.1:${new RegExp(`--${flag}=(\\d+)`).exec(command)[1]}`;
};
const node = (name) => berth.kube.get(GPU_NODES, { name });
const untilReady = (name) =>
  until(`${name} to be ready`, async () => findCondition(await node(name), "Ready").status === "True");

function announce(credentials) {
  const client = dial(OperatorClient, operatorAddress("port"), { role: "operator" }, new Keyring(credentials));
  onTestFinished(() => client.close());
  return callUnary(client.announce.bind(client), { control: "127.0.0.1:1", inference: "127.0.0.1:1" }, 5000);
}

beforeAll(() => berth.start(["--device-memory", "160Mi"]));
afterAll(() => berth.dispose());

describe("a pod", () => {
  /** The API server issues a pod's token whether or not any kubelet runs it. */
  async function tokenOf(account, { namespace = NAMESPACE, nodeName = undefined, audience = "berth-enrolment" } = {}) {
    const metadata = { name: account, namespace };
    await berth.apply({ apiVersion: "v1", kind: "ServiceAccount", metadata });
    const spec = { nodeName, serviceAccountName: account, containers: [{ name: "main", image: "none" }] };
    if (nodeName) await berth.apply({ apiVersion: "v1", kind: "Pod", metadata: { name: nodeName, namespace }, spec });
    const binding = nodeName ? ["--bound-object-kind=Pod", `--bound-object-name=${nodeName}`] : [];
    const forAudience = audience ? [`--audience=${audience}`] : [];
    return (
      await berth.kubectl(["create", "token", account, "--namespace", namespace, ...forAudience, ...binding])
    ).trim();
  }

  async function enrol(token) {
    const [{ ca }, { key, publicKey }] = [await berth.credentialsFor("anyone"), await createKeyPair()];
    const client = dialAnonymously(AuthorityClient, operatorAddress("enrolment-port"), { role: "operator" }, ca);
    const { certificate: cert, refusal } = await callUnary(client.enrol.bind(client), { token, publicKey }, 5000);
    client.close();
    return { refusal, name: cert && new X509Certificate(cert).subjectAltName, credentials: { ca, cert, key } };
  }

  test("is certified as its service account and its node say, and speaks for that node alone", async () => {
    expect((await enrol(await tokenOf("berth-gateway"))).name).toBe("DNS:gateway.berth");
    const agent = await enrol(await tokenOf("berth-agent", { nodeName: "worker-7" }));
    expect(agent.name).toBe("DNS:worker-7.agent.berth");
    const { endpoints } = (await node("node-1")).status;
    await announce(agent.credentials);
    expect(await node("worker-7")).toBeDefined();
    expect((await node("node-1")).status.endpoints).toEqual(endpoints);
    await expect(announce(await berth.credentialsFor("gateway.berth"))).rejects.toMatchObject({
      code: status.PERMISSION_DENIED,
    });
  });

  test.each([
    ["another service account", () => tokenOf("berth-operator"), /is not the service account/],
    [
      "the same name in another namespace",
      () => tokenOf("berth-gateway", { namespace: "default" }),
      /is not the service account/,
    ],
    ["a token for the API server", () => tokenOf("berth-gateway", { audience: "" }), /not valid for the audience/],
    ["an administrator's token", () => berth.token, /not valid for the audience/],
    ["an agent's token that names no node", () => tokenOf("berth-agent"), /bound to a pod/],
    ["no token", () => "", /not valid for the audience/],
  ])("gets no certificate with %s", async (_what, token, refusal) => {
    expect(await enrol(await token())).toMatchObject({ name: "", refusal: expect.stringMatching(refusal) });
  });

  test("gets none once it is deleted", async () => {
    const token = await tokenOf("berth-agent", { nodeName: "worker-8" });
    await berth.kubectl(["delete", "pod", "worker-8", "--namespace", NAMESPACE, "--force"]);
    expect((await enrol(token)).name).toBe("");
  });
});

describe("an agent outside the cluster", () => {
  const invite = async (name, port, ...flags) =>
    (await berth.cli("invite", name, `--address=127.0.0.1:${port}`, ...flags)).split(" ").at(-1);
  async function start(dir, ...flags) {
    const own = [
      "--host=127.0.0.1",
      `--metrics-port=${await freePort()}`,
      "--state-dir",
      join(berth.dir, dir),
      "--models-dir",
      berth.modelsDir,
    ];
    const agent = berth.spawn("agent", ...own, "--llama-server", inRepo("test/stand-ins/llama-server"), ...flags);
    onTestFinished(agent.stop);
    return agent;
  }
  const refusalOf = async (agent) => [await agent.exited, /^berth: (.*)/m.exec(agent.output)[1]];

  test("joins once, needs no invitation after that, and cannot announce a node", async () => {
    const invitation = await invite("desk", await freePort());
    const first = await start("desk", "--join", invitation);
    await untilReady("desk");
    await placeScripted(berth, "remote", {}, { nodeSelector: { "kubernetes.io/hostname": "desk" } });
    expect(await berth.ask("remote")).toContain("remote");
    expect(first.output + berth.log("operator")).not.toContain(invitation.split(":")[3]);
    await first.stop();

    expect(await refusalOf(await start("thief", "--join", invitation))).toEqual([
      1,
      expect.stringContaining("was used"),
    ]);
    const again = await start("desk");
    await expect.poll(() => again.output).toContain("got a certificate");
    expect(await berth.ask("remote")).toContain("remote");

    const credentials = JSON.parse(readFileSync(join(berth.dir, "desk/credentials.json"), "utf8"));
    await expect(announce(credentials)).rejects.toMatchObject({ code: status.PERMISSION_DENIED });
  });

  test.each([
    ["it is invited again", (name, port) => invite(name, port)],
    [
      "its GpuNode is deleted and made anew",
      async (name, port) => {
        await berth.kube.delete(GPU_NODES, { name });
        await berth.kube.create(GPU_NODES, { metadata: { name }, spec: { address: `127.0.0.1:${port}` } });
      },
    ],
  ])("is out at once, and frees its memory, when %s", async (how, putOut) => {
    const [name, port] = [`out-${how.length}`, await freePort()];
    await start(name, "--join", await invite(name, port));
    await untilReady(name);
    const { events } = await placeScripted(
      berth,
      name,
      {},
      { residency: "Pinned", nodeSelector: { "kubernetes.io/hostname": name } },
    );
    await berth.ask(name);
    await putOut(name, port);
    await expect.poll(() => isRunning(events("start")[0].pid)).toBe(false);
    await expect.poll(async () => findCondition(await node(name), "Ready")?.reason).toBe("AgentUnreachable");
    expect(await (await berth.mcp()).call("get_status", { node: name })).toMatchObject({ unreachable: [name] });
  });

  test("is refused with an invitation that has expired, is another node's, or is cut short", async () => {
    const port = await freePort();
    const expired = await invite("late", port, "--expires=1s");
    await sleep(1000);
    expect(await refusalOf(await start("late", "--join", expired))).toEqual([
      1,
      expect.stringContaining("has expired"),
    ]);
    await invite("late", port);
    const others = await invite("other", await freePort());
    await berth.kube.patch(GPU_NODES, { name: "other" }, { spec: { address: "127.0.0.1:1" } });
    expect(await refusalOf(await start("other", "--join", others, `--port=${port}`))).toEqual([
      1,
      expect.stringContaining("another node's"),
    ]);
    expect(await refusalOf(await start("cut", "--join", others.slice(0, 200)))).toEqual([
      1,
      expect.stringContaining("cut short"),
    ]);
  });

  test("cannot be given the name of one of the cluster's nodes", async () => {
    await expect(invite("node-1", 1234)).rejects.toThrow(/name of a node of the cluster/);
  });

  test("on a Mac, uses Metal and reports what only Linux measures as null", async () => {
    berth.spawnEnv = {
      NODE_OPTIONS: `--import=${inRepo("test/stand-ins/apple-silicon.mjs")}`,
      GGML_STAND_IN_METAL: "1",
    };
    await start("mac", "--join", await invite("mac", await freePort()));
    berth.spawnEnv = {};
    await untilReady("mac");
    await placeScripted(berth, "on-mac", {}, { nodeSelector: { "kubernetes.io/hostname": "mac" } });
    const { call } = await berth.mcp();
    expect((await call("load_model", { model: "on-mac" })).homes).toMatchObject([{ device: "MTL0", ramHit: null }]);
    expect((await call("get_cluster_details", { node: "mac" })).nodes).toMatchObject([
      { devices: [{ kind: "Gpu", outsideBytes: null }] },
    ]);
    expect(await berth.ask("on-mac")).toContain("on-mac");
    expect((await call("unload_model", { model: "on-mac" })).homes).toMatchObject([{ unloaded: ["default/on-mac"] }]);
  });
});
