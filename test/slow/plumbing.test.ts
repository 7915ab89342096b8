import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { status } from "@grpc/grpc-js";
import { pino } from "pino";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { GPU_TASKS } from "../../src/api/gpu-task.ts";
import { LeaderElection } from "../../src/kube/leader-election.ts";
import { WatchCache } from "../../src/kube/watch-cache.ts";
import { createAuthority, issueCertificate } from "../../src/rpc/certificates.ts";
import { callUnary, dial } from "../../src/rpc/channel.ts";
import { AgentClient } from "../../src/rpc/generated/berth.ts";
import { Keyring } from "../../src/rpc/keyring.ts";
import { Berth } from "../support/berth.ts";

const berth = new Berth();
const log = pino({ enabled: false });

function untilTestEnds() {
  const controller = new AbortController();
  onTestFinished(() => controller.abort());
  return controller;
}

beforeAll(() => berth.start(["--device-memory", "160Mi"]));
afterAll(() => berth.dispose());

describe("the watch cache", () => {
  const create = (name) => berth.kube.create(GPU_TASKS, { metadata: { name }, spec: { action: "Unload" } }, "default");

  test.each([
    ["dropped", (query) => query, 1],
    // The API server keeps no history from before a kind was defined, and answers 410.
    ["expired", (query) => ({ ...query, resourceVersion: "1" }), 2],
  ])("catches up on what it missed while its watch was %s", async (fault, tamper, expectedLists) => {
    const seen = { lists: 0, watches: [], gate: undefined };
    const kube = {
      list: (kind) => (seen.lists++, berth.kube.list(kind)),
      async watch(kind, query, signal) {
        await seen.gate;
        const stream = await berth.kube.watch(kind, seen.watches.length === 1 ? tamper(query) : query, signal);
        seen.watches.push(stream);
        return stream;
      },
    };
    await create(`${fault}-gone`);
    const cache = new WatchCache(kube, GPU_TASKS, log);
    await cache.start(untilTestEnds().signal);
    const exists = {};
    cache.onChange((key, current) => (exists[key] = current !== undefined));
    await expect.poll(() => seen.watches).toHaveLength(1);

    seen.gate = sleep(10).then(() =>
      Promise.all([
        create(`${fault}-new`),
        berth.kube.delete(GPU_TASKS, { name: `${fault}-gone`, namespace: "default" }),
      ]),
    );
    seen.watches[0].destroy(new Error("connection reset"));
    await expect.poll(() => exists).toEqual({ [`default/${fault}-gone`]: false, [`default/${fault}-new`]: true });
    expect(seen.lists).toBe(expectedLists);
  });
});

describe("leader election", () => {
  const times = { leaseMs: 2000, renewDeadlineMs: 1500, retryMs: 100 };
  const candidate = (name, identity, kube = berth.kube) =>
    new LeaderElection(kube, { namespace: "default", name }, identity, log, times);

  test("a second candidate waits while the first renews, and takes over with a higher epoch when it steps down", async () => {
    const [first, stepDown] = [candidate("handover", "first"), untilTestEnds()];
    const firstEpoch = await first.acquire(stepDown.signal);
    const term = first.hold(stepDown.signal);
    const second = candidate("handover", "second").acquire(untilTestEnds().signal);
    expect(await Promise.race([second, term, sleep(3000, "still waiting")])).toBe("still waiting");
    stepDown.abort();
    expect(await second).toBeGreaterThan(firstEpoch);
  });

  test("a leader that is cut off gives up before another takes over", async () => {
    let isCutOff = false;
    const kube = Object.create(berth.kube, {
      get: { value: (...args) => (isCutOff ? new Promise(() => undefined) : berth.kube.get(...args)) },
    });
    const [first, { signal }, order] = [candidate("partition", "first", kube), untilTestEnds(), []];
    await first.acquire(signal);
    isCutOff = true;
    await Promise.all([
      first.hold(signal).then(() => order.push("gave up")),
      candidate("partition", "second")
        .acquire(signal)
        .then(() => order.push("took over")),
    ]);
    expect(order).toEqual(["gave up", "took over"]);
  });
});

describe("an agent", () => {
  const endpoints = async () => (await berth.kube.get(GPU_NODES, { name: "node-1" })).status.endpoints;
  const credentialsOf = (name) => berth.credentialsFor(name);
  const connect = async (credentials, node = "node-1") => {
    const client = dial(AgentClient, (await endpoints()).control, { role: "agent", node }, new Keyring(credentials));
    onTestFinished(() => client.close());
    return client;
  };
  const statusOf = (client) => callUnary(client.getStatus.bind(client), {}, 2000);
  const syncError = async (client, epoch) => {
    const call = client.sync();
    call.write({ epoch, models: [], shares: [], peers: [], survey: false });
    return (await once(call.resume(), "error"))[0];
  };

  test("takes its desired state only from the operator, and never from an older leader", async () => {
    expect(await syncError(await connect(await credentialsOf("gateway.berth")), 2 ** 50)).toMatchObject({
      code: status.PERMISSION_DENIED,
    });
    expect(await syncError(await connect(await credentialsOf("node-1.agent.berth")), 2 ** 50)).toMatchObject({
      code: status.PERMISSION_DENIED,
    });
    expect(await syncError(await connect(await credentialsOf("operator.berth")), 1)).toMatchObject({
      code: status.FAILED_PRECONDITION,
    });
  });

  test("answers no certificate of another authority, and cannot pass for another node", async () => {
    const gateway = await credentialsOf("gateway.berth");
    const forged = { ...(await issueCertificate(await createAuthority("berth"), "gateway.berth", 1)), ca: gateway.ca };
    expect((await statusOf(await connect(gateway))).devices).toHaveLength(1);
    await expect(statusOf(await connect(forged))).rejects.toMatchObject({ code: status.UNAVAILABLE });
    await expect(statusOf(await connect(gateway, "node-2"))).rejects.toThrow(/altnames/);
  });

  test("takes inference only from the gateway", async () => {
    const post = async (credentials) => {
      const outgoing = request(`https://${(await endpoints()).inference}/slots`, {
        ...credentials,
        servername: "node-1.agent.berth",
        agent: false,
      }).end();
      return once(outgoing, "response").then(
        ([response]) => response.resume().statusCode,
        () => "closed",
      );
    };
    const gateway = await credentialsOf("gateway.berth");
    expect([
      await post(gateway),
      await post(await credentialsOf("operator.berth")),
      await post({ ca: gateway.ca }),
    ]).toEqual([404, "closed", "closed"]);
    expect(readFileSync(join(berth.stateDir, "nodes/node-1/desired.json"), "utf8")).toContain('"version": 1');
  });
});

test("a finished task is deleted after its hour", async () => {
  const ref = { name: "old", namespace: "default" };
  await berth.kube.create(GPU_TASKS, { metadata: ref, spec: { action: "Load", model: "none" } }, "default");
  await expect
    .poll(async () => (await berth.kube.get(GPU_TASKS, ref)).status)
    .toMatchObject({ phase: "Failed", progress: "There is no ModelPlacement default/none." });
  const task = await berth.kube.get(GPU_TASKS, ref);
  await berth.kube.writeStatus(GPU_TASKS, task, {
    ...task.status,
    finishedAt: new Date(Date.now() - 3_599_000).toISOString(),
  });
  await expect.poll(() => berth.kube.get(GPU_TASKS, ref)).toBeUndefined();
});

test("a task that was created while the operator was away is carried out", async () => {
  await berth.place("model", { source: berth.generate("model") });
  process.kill(berth.part("operator").pid, "SIGSTOP");
  const { metadata } = await berth.kube.create(
    GPU_TASKS,
    { metadata: { name: "missed" }, spec: { action: "Load", model: "model" } },
    "default",
  );
  await berth.restart("operator");
  await expect.poll(async () => (await berth.kube.get(GPU_TASKS, metadata)).status?.phase).toBe("Succeeded");
});

test("a request to a frozen agent ends in an error, and the node serves again once it thaws", async () => {
  const [text, { pid }] = [await berth.ask("model"), berth.part("node-1")];
  process.kill(pid, "SIGSTOP");
  await expect(berth.ask("model").finally(() => process.kill(pid, "SIGCONT"))).rejects.toMatchObject({
    status: 503,
    code: "node_unreachable",
  });
  expect(await berth.ask("model")).toBe(text);
});
