import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { openTunnel } from "../../src/agent/splits/tunnel.ts";
import { findCondition } from "../../src/api/conditions.ts";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { homeKey } from "../../src/api/model-placement.ts";
import { MiB, sum } from "../../src/api/units.ts";
import { dial } from "../../src/rpc/channel.ts";
import { AgentClient } from "../../src/rpc/generated/berth.ts";
import { Keyring } from "../../src/rpc/keyring.ts";
import { Berth, keepSampling } from "../support/berth.ts";
import { startSplit } from "../support/by-hand.ts";
import { writeModel } from "../support/models.ts";
import { debianLlama, debianLlamaMissing } from "../support/programs.ts";
import { putBehindRelay } from "../support/relay.ts";

const NODES = ["node-1", "node-2", "node-3"];
const suite = (name, body) =>
  describe.skipIf(debianLlamaMissing)(debianLlamaMissing ? `${name} (${debianLlamaMissing})` : name, body);

/** In a subfolder that `berth up` does not place by itself. */
const generate = (berth, name, shape, seed) =>
  `file://${writeModel(join(berth.modelsDir, ".own", `${name}.gguf`), shape, seed)}`;

suite("a model that is too large for any one of three nodes", () => {
  const berth = new Berth();
  const [QUOTA, CONTEXT] = [110 * MiB, 1024];
  const text = {};
  let home, mcp, otherVersion;

  const workers = () => NODES.flatMap((node) => berth.workers(node));
  const readiness = async (name) => findCondition(await berth.get(name), "Ready");
  const claimed = async () =>
    (await mcp.call("get_cluster_details")).nodes.map(({ devices }) => devices[0].claimedBytes);

  beforeAll(async () => {
    // The real build, whose version on node-3 is another for as long as a file exists.
    const bin = join(berth.dir, "bin");
    otherVersion = join(berth.dir, "other-version");
    mkdirSync(bin);
    symlinkSync(join(debianLlama(), "ggml-rpc-server"), join(bin, "ggml-rpc-server"));
    const lie = `[ "$1" = --version -a -e ${otherVersion} ] && grep -q node-3 /proc/$PPID/cmdline && exec echo version: 0.1`;
    writeFileSync(join(bin, "llama-server"), `#!/bin/sh\n${lie}\nexec ${debianLlama()}/llama-server "$@"\n`, {
      mode: 0o755,
    });
    await berth.start([
      "--nodes",
      "3",
      "--device-memory",
      `${QUOTA}`,
      "--llama-cpp",
      bin,
      "--max-primed",
      "0",
      "--max-wait",
      "1s",
    ]);
    mcp = await berth.mcp();
    const { status } = await berth.place("big", { source: generate(berth, "big", "small", 1), contextLength: CONTEXT });
    [home] = status.homes;
    await berth.place("twin", { source: generate(berth, "twin", "small", 2), contextLength: CONTEXT });
    const nodeSelector = { "kubernetes.io/hostname": home.shards[1].node };
    await berth.place("little", { source: generate(berth, "little", "tiny", 3), contextLength: 512, nodeSelector });
  });
  afterAll(() => berth.dispose());

  test("is planned over all three from measured speeds, and one that fits a node is not split", async () => {
    expect(home.shards.map(({ node }) => node).sort()).toEqual(NODES);
    expect(sum(home.shards, ({ layers }) => layers)).toBe(31);
    for (const { bytes } of home.shards) expect(bytes).toBeLessThanOrEqual(QUOTA);
    expect((await berth.get("little")).status.homes).toMatchObject([{ shards: { length: 1 } }]);
    const { status } = await berth.kube.get(GPU_NODES, { name: home.head });
    expect(status.devices[0].bytesPerSecond).toBeGreaterThan(1e7);
    expect(
      status.links.map(({ bytesPerSecond, latencyMicroseconds }) => bytesPerSecond > 0 && latencyMicroseconds > 0),
    ).toEqual([true, true]);
    expect(workers()).toEqual([]);
  });

  test("gives the greedy tokens of the same split wired by hand", async () => {
    const byHand = await startSplit(debianLlama(), join(berth.modelsDir, ".own/big.gguf"), home, CONTEXT);
    const expected = await byHand.ask({ max_tokens: 32 }).finally(byHand.stop);
    expect(await berth.ask("big", { max_tokens: 32 })).toBe(expected);
    expect(await claimed()).toEqual(NODES.map((name) => home.shards.find(({ node }) => node === name).bytes));
    text.big = await berth.ask("big");
  });

  test("survives short and long prompts in turn, each node within its share, with workers on loopback only", async () => {
    for (const content of ["a", "b".repeat(900), "c", "d".repeat(900)])
      await berth.ask("big", { messages: [{ role: "user", content }] });
    const listeners = execFileSync("ss", ["-Hltnp"], { encoding: "utf8" }).split("\n");
    for (const { node, bytes } of home.shards.slice(1)) {
      const [{ pid }] = berth.workers(node);
      expect(listeners.filter((line) => line.includes(`pid=${pid},`))).toEqual([
        expect.stringMatching(/ 127\.0\.0\.1:\d+ /),
      ]);
      const heldBytes = /RssAnon:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1] * 1024;
      expect(heldBytes).toBeLessThanOrEqual(bytes);
      expect(heldBytes).toBeGreaterThan(bytes / 2);
    }
  });

  test("no agent but its head gets its shards or its tunnel", async () => {
    const [, { node, ...shard }, { node: stranger }] = home.shards;
    const keyring = new Keyring(await berth.credentialsFor(`${stranger}.agent.berth`));
    const { endpoints } = (await berth.kube.get(GPU_NODES, { name: node })).status;
    await expect(openTunnel({ node, ...endpoints }, keyring, "/guess")).rejects.toThrow(/hang up|ECONNRESET/);
    const client = dial(AgentClient, endpoints.control, { role: "agent", node }, keyring);
    onTestFinished(() => client.close());
    const call = client.hold();
    const { uid } = (await berth.get("big")).metadata;
    call.write({
      uid,
      home: homeKey(home),
      shards: [{ node, ...shard }],
      build: "",
      cacheKey: "",
      acquire: true,
      loaded: false,
      busy: true,
      estimateBytes: {},
    });
    expect(await call.toArray()).toMatchObject([
      { ticket: "", failure: { message: expect.stringContaining("no shard") } },
    ]);
  });

  test("makes way for a worker's own model once its answer has ended, and loads again", async () => {
    const answer = berth.stream("big", { max_tokens: 200 });
    await answer.begun;
    text.little = await berth.ask("little");
    expect(await answer.done).toMatchObject({ tokens: { length: 200 }, finishReason: "length" });
    await expect.poll(workers).toEqual([]);
    expect(await berth.ask("big")).toBe(text.big);
  });

  test("takes turns with another such model, and with a worker's own, without a deadlock or an overdraft", async () => {
    text.twin = await berth.ask("twin");
    expect(text.twin).not.toBe(text.big);
    const stop = keepSampling(claimed, 50);
    const client = async (first) => {
      for (let turn = first; turn < first + 4; turn++) {
        const model = ["big", "twin", "little"][turn % 3];
        expect(await berth.ask(model)).toBe(text[model]);
      }
    };
    await Promise.all([0, 1, 2, 3].map(client));
    expect(Math.max(...(await stop()).flat())).toBeLessThanOrEqual(QUOTA);
  });

  test("frees every shard when it is unloaded", async () => {
    await berth.ask("big");
    await mcp.call("unload_model", { model: "big" });
    expect([workers(), await claimed()]).toEqual([[], [0, 0, 0]]);
  });

  test.each([
    ["killed", "SIGKILL", /was ended by SIGKILL/],
    ["frozen", "SIGSTOP", /was frozen/],
  ])(
    "names a worker that is %s in mid-answer, frees the other shares, and loads again",
    async (_how, signal, cause) => {
      const answer = berth.stream("big", { max_tokens: 900 });
      await answer.begun;
      const { node } = home.shards[2];
      process.kill(berth.workers(node)[0].pid, signal);
      const { message } = await answer.done.catch((error) => error);
      expect(message).toMatch(cause);
      expect(message).toMatch(new RegExp(`shard of default/big on ${node} \\(layers \\d+–30\\)`));
      await expect.poll(claimed).toEqual([0, 0, 0]);
      expect(await berth.ask("big")).toBe(text.big);
    },
  );

  test("fails in bounded time when a worker's agent freezes, spares the other models, and returns with it", async () => {
    const answer = berth.stream("big", { max_tokens: 900 });
    await answer.begun;
    const { node } = home.shards[2];
    const { pid } = berth.part(node);
    process.kill(pid, "SIGSTOP");
    onTestFinished(() => void process.kill(pid, "SIGCONT"));
    await expect(answer.done).rejects.toThrow(new RegExp(`on ${node} .* is lost`));
    expect(await berth.ask("little")).toBe(text.little);
    await expect
      .poll(() => readiness("big"), { timeout: 30_000 })
      .toMatchObject({ status: "False", message: expect.stringContaining(node) });
    const { status } = await berth.place("late", (await berth.get("big")).spec);
    expect(status).toMatchObject({
      homes: [],
      conditions: expect.arrayContaining([expect.objectContaining({ message: expect.stringContaining(node) })]),
    });
    await berth.remove("late");

    process.kill(pid, "SIGCONT");
    await expect.poll(() => readiness("big")).toMatchObject({ status: "True" });
    expect(await berth.ask("big")).toBe(text.big);
  });

  test("loses no request, and keeps its home, while a worker's agent restarts", async () => {
    const [before] = (await berth.get("big")).status.homes;
    const stop = keepSampling(() => berth.ask("big"), 50);
    await berth.restart(before.shards[1].node, "SIGTERM");
    await berth.ask("big");
    expect(new Set(await stop())).toEqual(new Set([text.big]));
    expect((await berth.get("big")).status.homes).toEqual([before]);
  });

  test("evicts nothing while a node's build differs, and names that node", async () => {
    await berth.ask("little");
    writeFileSync(otherVersion, "");
    await berth.restart("node-3");
    await expect.poll(async () => (await readiness("big")).message).toMatch(/node-3 has (llama.cpp )?0\.1/);
    await berth.ask("little");
    const loads = await berth.metric(home.shards[1].node, "berth_load_duration_seconds_count");
    await expect(berth.ask("big")).rejects.toThrow(/llama.cpp .*0\.1/);
    await berth.ask("little");
    expect(await berth.metric(home.shards[1].node, "berth_load_duration_seconds_count")).toBe(loads);

    rmSync(otherVersion);
    await berth.restart("node-3");
    await expect.poll(() => readiness("big")).toMatchObject({ status: "True" });
    expect(await berth.ask("big")).toBe(text.big);
  });

  test("when pinned, loads by itself and leaves no room for others", async () => {
    await mcp.call("unload_model");
    await berth.edit("big", { residency: "Pinned" });
    await expect.poll(async () => (await berth.get("big")).status.phase).toBe("Resident");
    await expect(berth.ask("little")).rejects.toThrow(/422 .*pinned/);
    expect(await berth.ask("big")).toBe(text.big);
  });

  test("is refused with what would fit if it may not be split", async () => {
    const { status } = await berth.edit("big", { split: "WithinNode" });
    expect(status).toMatchObject({ phase: "Failed", homes: [] });
    expect((await readiness("big")).message).toMatch(
      /needs an estimated \d+ MiB .* available is 110 MiB .* set split to Auto/,
    );
    await expect.poll(workers).toEqual([]);
  });
});

suite("a worker behind a relay", () => {
  const berth = new Berth();
  const LIMIT = 300 * MiB;
  const spec = { contextLength: 256, devices: ["node-1/cpu", "node-2/cpu"], tensorSplit: [1, 4] };
  let relay, mcp;

  const cached = () =>
    readdirSync(join(berth.stateDir, "nodes/node-2/tensors"), { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map(({ parentPath, name }) => join(parentPath, name));
  const cachedBytes = () => sum(cached(), (path) => readFileSync(path).length);

  async function load(model) {
    await mcp.call("unload_model");
    const before = relay.bytes;
    return { answer: await berth.ask(model), bytes: relay.bytes - before };
  }

  beforeAll(async () => {
    await berth.start([
      "--nodes",
      "2",
      "--device-memory",
      "400Mi",
      "--llama-cpp",
      debianLlama(),
      "--tensor-cache",
      `${LIMIT}`,
    ]);
    [relay, mcp] = [await putBehindRelay(berth, "node-2"), await berth.mcp()];
  });
  afterAll(() => berth.dispose());

  test("that cannot be reached is named, and used once it can", async () => {
    relay.isCut = true;
    const placed = await berth.place("a", { ...spec, source: generate(berth, "a", "wide", 1) });
    expect(findCondition(placed, "Ready").message).toContain("node-1 cannot reach node-2");
    await expect(berth.ask("a")).rejects.toThrow("node-1 cannot reach node-2");
    expect(await berth.loads("a")).toBe(0);
    relay.isCut = false;
    await expect
      .poll(async () => (await berth.get("a")).status.homes, { timeout: 30_000 })
      .toMatchObject([{ head: "node-1", shards: [{ layers: 1 }, { layers: 4 }] }]);
    await berth.settled("a");
  });

  test("is sent under a quarter of the bytes the second time", async () => {
    const [first, second] = [await load("a"), await load("a")];
    expect(first.bytes).toBeGreaterThan(100e6);
    expect(second.bytes).toBeLessThan(first.bytes / 4);
    expect(second.answer).toBe(first.answer);
  });

  test("does not trust a tensor whose load never finished", async () => {
    const { answer } = await load("a");
    await mcp.call("unload_model");
    for (const path of cached()) {
      const start = readFileSync(path);
      rmSync(path);
      writeFileSync(path, start);
      truncateSync(path, MiB);
    }
    expect((await load("a")).answer).toBe(answer);
  });

  test("keeps its cache within the limit, and its answers right, as models take turns", async () => {
    for (const [seed, name] of ["b", "c", "d"].entries())
      await berth.place(name, { ...spec, source: generate(berth, name, "wide", seed + 2) });
    const answers = [];
    for (const name of "abcdab") {
      answers.push((await load(name)).answer);
      expect(cachedBytes()).toBeGreaterThan(0);
      expect(cachedBytes()).toBeLessThanOrEqual(LIMIT);
    }
    expect(new Set(answers).size).toBe(4);
    expect(answers.slice(4)).toEqual(answers.slice(0, 2));
  });
});
