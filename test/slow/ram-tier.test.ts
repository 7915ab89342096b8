import {
  closeSync,
  ftruncateSync,
  openSync,
  readFileSync,
  renameSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { GiB, MiB, sum } from "../../src/api/units.ts";
import { LlamaBuild } from "../../src/llama/build.ts";
import { kilobyteField } from "../../src/runtime/process-table.ts";
import { Berth, keepSampling } from "../support/berth.ts";
import { cachedBytes, cachedShare, canDropPages, dropPages } from "../support/page-cache.ts";
import { defaultLlama, inRepo } from "../support/programs.ts";

/** A kernel may drop a few idle pages at any moment. */
const WHOLE = 0.97;
const nearly = (bytes) => expect.toSatisfy((found) => found > WHOLE * bytes && found <= bytes, `nearly ${bytes}`);

const pathOf = (source) => source.slice("file://".length);

describe.runIf(canDropPages)("the page cache", () => {
  const berth = new Berth();
  const paths = {};
  let call;

  const phase = async (name) => (await berth.get(name)).status.phase;
  const plan = async (args) => (await call("get_warm_plan", args)).nodes[0];
  const reported = async (path) => (await call("get_page_cache_residency")).files.find((file) => file.path === path);
  const lastSwap = async () => (await call("get_switch_history", { limit: 1 })).swaps[0];
  const agentFile = (name) => readFileSync(`/proc/${berth.part("node-1").pid}/${name}`, "utf8");
  const place = async (name, spec, shape = "small") => {
    const source = berth.generate(name, shape, Object.keys(paths).length + 1);
    dropPages((paths[name] = pathOf(source)));
    onTestFinished(() => berth.remove(name));
    return berth.place(name, { source, contextLength: 2048, ...spec });
  };
  /** Its holes take no disk, and as much of the cache as any bytes. */
  const blank = (name, bytes) => {
    const path = join(berth.modelsDir, name);
    const fd = openSync(path, "w");
    ftruncateSync(fd, bytes);
    closeSync(fd);
    return path;
  };
  const setBudget = async (prewarmBudget) => {
    await berth.kube.patch(GPU_NODES, { name: "node-1" }, { spec: { prewarmBudget } });
    await expect.poll(async () => (await plan()).budgetBytes).toBe(prewarmBudget);
  };

  beforeAll(async () => {
    await berth.start(["--device-memory", "1Gi"]);
    ({ call } = await berth.mcp());
  });
  afterAll(() => berth.dispose());

  test("reported warmth is what the kernel holds, falls after a drop, and decides whether a load reads the disk", async () => {
    await place("plain", { prewarm: "Never" });
    const [path, bytes] = [paths.plain, statSync(paths.plain).size];
    expect(await phase("plain")).toBe("Cold");
    expect((await call("prewarm_models", { model: "plain" })).warmed).toEqual([
      { node: "node-1", model: "default/plain", bytes, residentBytes: nearly(bytes) },
    ]);
    expect(await reported(path)).toMatchObject({ models: ["plain"], bytes, residentBytes: nearly(bytes) });
    await expect.poll(() => phase("plain")).toBe("Warm");
    await berth.ask("plain");
    expect(await lastSwap()).toMatchObject({ model: "plain", cause: "Request", ramHit: true });
    expect((await lastSwap()).bytesFromDisk).toBeLessThan(bytes / 10);

    await call("unload_model", { model: "plain" });
    await setBudget(0);
    dropPages(path, 64 * MiB);
    expect(cachedShare(path)).toBeLessThan(0.6);
    await expect.poll(() => phase("plain")).toBe("Cold");
    expect(Math.abs((await reported(path)).residentBytes / bytes - cachedShare(path))).toBeLessThan(0.05);
    expect(cachedShare(path)).toBeLessThan(0.6);

    await berth.ask("plain");
    expect(await lastSwap()).toMatchObject({ ramHit: false });
    expect((await call("get_host_memory_status")).nodes).toMatchObject([{ measuredLoads: 2, ramHitShare: 0.5 }]);
  });

  test("what the kernel drops is read again, and at rest nothing is written", async () => {
    await setBudget(GiB);
    await place("kept");
    await expect.poll(() => phase("kept")).toBe("Warm");
    dropPages(paths.kept);
    expect(cachedShare(paths.kept)).toBeLessThan(0.5);
    await expect.poll(() => cachedShare(paths.kept), { timeout: 30_000 }).toBeGreaterThan(WHOLE);
    await sleep(2000);
    const { metadata, status } = await berth.get("kept");
    await sleep(11_000);
    expect([status.phase, (await berth.get("kept")).metadata.resourceVersion]).toEqual([
      "Warm",
      metadata.resourceVersion,
    ]);
  });

  test("a cold model is read while its victim is still answering, and its load counts as a miss", async () => {
    await place("victim", { prewarm: "Never" });
    const { status } = await place("newcomer", { prewarm: "Never" });
    await berth.setReserve(GiB - Math.round(1.5 * status.memory.totalBytes));
    onTestFinished(() => berth.setReserve(0));
    const cancel = new AbortController();
    const answer = berth.stream("victim", { max_tokens: 1700 }, { signal: cancel.signal });
    await answer.begun;
    const victim = berth.engines().find(({ model }) => model === "victim");
    // A stopped engine keeps its answer open for as long as the test needs.
    process.kill(victim.pid, "SIGSTOP");
    dropPages(paths.newcomer);

    const asking = berth.ask("newcomer");
    await expect.poll(() => cachedShare(paths.newcomer)).toBeGreaterThan(WHOLE);
    expect(berth.engines().map(({ model }) => model)).toEqual(["victim"]);
    process.kill(victim.pid, "SIGCONT");
    cancel.abort();
    await asking;
    const swap = await lastSwap();
    expect(swap).toMatchObject({ model: "newcomer", evicted: ["victim"], ramHit: false });
    expect(swap.bytesFromDisk / statSync(paths.newcomer).size).toBeCloseTo(1, 1);
  });

  test("warming stays within its budget, says what it skipped, and takes little memory of its own", async () => {
    await place("asked", { prewarm: "Never" }, "tiny");
    await setBudget(256 * MiB);
    const files = [blank("a.gguf", 200 * MiB), blank("b.gguf", 200 * MiB), blank("vast.gguf", GiB)];
    const ownBytes = () => kilobyteField(agentFile("status"), "RssAnon");
    const [before, stopSampling] = [ownBytes(), keepSampling(ownBytes)];

    const warming = (async () => {
      const results = [];
      for (const path of files) results.push(await call("prewarm_models", { path }));
      return results;
    })();
    await berth.ask("asked");
    const [a, b, vast] = await warming;
    expect(Math.max(...(await stopSampling())) - before).toBeLessThan(64 * MiB);
    expect([a, b].map(({ warmed }) => warmed[0].residentBytes)).toEqual([nearly(200 * MiB), nearly(200 * MiB)]);
    expect(vast).toMatchObject({ phase: "Succeeded", warmed: [{ residentBytes: 0 }] });
    expect(vast.message).toMatch(/Skipped .*vast.gguf on node-1: It needs 1 GiB, and the whole budget is 256 MiB/);
    expect(sum(files, cachedBytes)).toBeLessThanOrEqual(256 * MiB);

    const { warm, skipped } = await plan();
    expect(warm.map(({ path }) => path)).toEqual([files[1]]);
    expect(skipped.find(({ path }) => path === files[0]).reason).toMatch(/needs 200 MiB.* leave 56 MiB/);
    expect((await plan({ budget_gb: 2 })).warm).toHaveLength(3);
    await sleep(500);
    expect(files.map(cachedBytes)).toEqual([0, nearly(200 * MiB), 0]);
  });

  test("warming waits for as long as a real load lasts", async () => {
    await place("slow", { prewarm: "Never" });
    const path = blank("later.gguf", 64 * MiB);
    const asking = berth.ask("slow");
    let engine;
    for (const deadline = Date.now() + 15_000; !engine && Date.now() < deadline; await sleep(1))
      engine = berth.engines().find(({ model }) => model === "slow");
    process.kill(engine.pid, "SIGSTOP");
    expect((await call("get_status")).resident).toMatchObject([{ model: "slow", phase: "Loading" }]);

    const warming = call("prewarm_models", { path });
    await expect.poll(async () => (await plan()).warm[0]?.path).toBe(path);
    await sleep(1000);
    expect(cachedBytes(path)).toBe(0);
    process.kill(engine.pid, "SIGCONT");
    await Promise.all([asking, warming]);
    expect(cachedShare(path)).toBeGreaterThan(WHOLE);
  });

  test("a model whose engine reads with direct I/O is not warmed, and says why", async () => {
    await setBudget(GiB);
    const { flags } = await LlamaBuild.inspect(join(await defaultLlama(), "llama-server"), berth.dir);
    await place("direct", { args: [flags.has("--load-mode") ? "--load-mode=dio" : "--direct-io"] });
    expect((await call("prewarm_models", { model: "direct" })).warmed[0].skipped).toMatch(/direct I\/O.* useless/);
    await berth.ask("direct");
    expect(await lastSwap()).toMatchObject({ model: "direct", ramHit: false });
    expect(cachedShare(paths.direct)).toBeLessThan(0.2);
  });

  test("a path reaches only files inside a model folder", async () => {
    const outside = join(berth.dir, "outside.gguf");
    writeFileSync(outside, "secret");
    symlinkSync(outside, join(berth.modelsDir, "link.gguf"));
    for (const path of [outside, `${berth.modelsDir}/../outside.gguf`, join(berth.modelsDir, "link.gguf")])
      await expect(call("prewarm_models", { path })).rejects.toThrow(/outside the model folders/);
    await expect(call("prewarm_models", { path: "a.gguf" })).rejects.toThrow(/absolute path/);
    await expect(call("prewarm_models", { path: outside, model: "any" })).rejects.toThrow(/not both/);
    expect(JSON.stringify(await call("get_page_cache_residency"))).not.toMatch(/outside|link/);
  });
});

describe("the benchmark, and what each caller sees", () => {
  const berth = new Berth();
  const ON_FIRST = { nodeSelector: { "kubernetes.io/hostname": "node-1" }, contextLength: 2048 };
  let call, tenant;

  beforeAll(async () => {
    await berth.start(["--nodes", "2", "--device-memory", "1Gi"]);
    await berth.kubectl(["create", "namespace", "team"]);
    await berth.place("one", { source: berth.generate("one", "tiny", 1), ...ON_FIRST });
    await berth.place("two", { source: berth.generate("two", "tiny", 2), ...ON_FIRST });
    await berth.place("mine", { source: berth.generate("mine", "tiny", 3), ...ON_FIRST }, "team");
    ({ call } = await berth.mcp());
    tenant = (await berth.mcp(await berth.cli("keys", "create", "t", "--role", "operator", "--namespace", "team")))
      .call;
  });
  afterAll(() => berth.dispose());

  test("it chooses two models, swaps them each round though both fit, and cuts no answer", async () => {
    const answer = berth.stream("two", { max_tokens: 600 });
    await answer.begun;
    const { rounds, meanLatencyMilliseconds, task } = await call("run_model_switch_benchmark");
    expect((await answer.done).finishReason).toBe("length");
    expect(rounds.map(({ model }) => model)).toEqual(["default/one", "default/two", "default/one", "default/two"]);
    for (const round of rounds) expect(round.latencyMilliseconds + 1).toBeGreaterThanOrEqual(round.loadMilliseconds);
    expect(meanLatencyMilliseconds).toBe(Math.round(sum(rounds, (round) => round.latencyMilliseconds) / 4));
    expect([await berth.loads("one"), await berth.resident()]).toEqual([2, ["two"]]);
    expect((await call("get_task", { task })).rounds).toEqual(rounds);
    const { swaps } = await call("get_switch_history", { limit: 4 });
    expect(swaps.map(({ model, cause }) => `${model} ${cause}`).join()).toBe(
      "two Benchmark,one Benchmark,two Benchmark,one Benchmark",
    );
  });

  test("it names what keeps it from running", async () => {
    const run = (models) => call("run_model_switch_benchmark", { models });
    await expect(run(["one", "default/one"])).rejects.toThrow(/two different models/);
    await expect(run(["one", "team/mine"])).rejects.toThrow(/one namespace/);
    await expect(tenant("run_model_switch_benchmark")).rejects.toThrow(/needs two models/);
    await berth.edit("one", { residency: "Pinned" });
    await expect(run(["one", "two"])).rejects.toThrow(/default\/one is pinned/);
    await berth.edit("one", { residency: "OnDemand" });
  });

  test("a tenant learns nothing of other namespaces, and warms only its own", async () => {
    const { status } = await berth.get("two");
    await call("switch_model", { model: "two" });
    await berth.setReserve(GiB - Math.round(1.5 * status.memory.totalBytes));
    await berth.ask("team/mine");
    expect((await call("get_switch_history")).swaps[0].evicted).toEqual(["two"]);
    expect((await tenant("get_switch_history")).swaps).toMatchObject([
      { model: "mine", evicted: ["a model of another namespace"] },
    ]);
    for (const tool of ["get_page_cache_residency", "get_warm_plan", "prewarm_models"]) {
      const [own, all] = [JSON.stringify(await tenant(tool)), JSON.stringify(await call(tool))];
      expect(own).toMatch(/mine/);
      expect([own, all].map((text) => /["/](one|two)\b/.test(text))).toEqual([false, true]);
    }
    for (const args of [{ node: "node-1" }, { path: join(berth.modelsDir, "one.gguf") }])
      await expect(tenant("prewarm_models", args)).rejects.toThrow(/may not update .* GpuNode/);
    const { warmed } = await call("prewarm_models", { node: "node-1" });
    expect(warmed.map(({ model }) => model).sort()).toEqual([
      "a model of another namespace",
      "default/one",
      "default/two",
    ]);
  });

  test("a node that does not answer is named, and the rest is given", async () => {
    const { pid } = berth.part("node-2");
    process.kill(pid, "SIGSTOP");
    onTestFinished(() => void process.kill(pid, "SIGCONT"));
    const tools = ["get_host_memory_status", "get_warm_plan", "get_switch_history", "get_page_cache_residency"];
    for (const result of await Promise.all(tools.map((tool) => call(tool)))) {
      expect(result.unreachable).toEqual(["node-2"]);
      expect((result.nodes ?? result.swaps ?? result.files)[0].node).toBe("node-1");
    }
  });
});

describe.runIf(canDropPages)("in a simulated container", () => {
  const berth = new Berth();
  const figures = join(berth.dir, "container.json");
  const LIMIT = 800 * MiB;
  let call, needBytes;

  const simulate = (state) => {
    writeFileSync(`${figures}.new`, JSON.stringify({ limit: LIMIT, ...state }));
    renameSync(`${figures}.new`, figures);
  };

  beforeAll(async () => {
    simulate({ anon: 40 * MiB, file: 720 * MiB });
    await berth.start(["--device-memory", "760Mi", "--max-wait", "1s"], {
      NODE_OPTIONS: `--import=${inRepo("test/stand-ins/container.mjs")}`,
      SIMULATED_CONTAINER: figures,
    });
    ({ call } = await berth.mcp());
    const spec = { source: berth.generate("half", "small"), prewarm: "Never" };
    needBytes = (await berth.place("half", spec)).status.memory.totalBytes;
  });
  afterAll(() => berth.dispose());

  test("a container full of cached files admits a model of half its limit, and one full of other memory does not", async () => {
    expect(needBytes / LIMIT).toBeCloseTo(0.5, 0.5);
    await berth.ask("half");
    await call("unload_model");

    simulate({ anon: 760 * MiB, file: 0 });
    await expect(berth.ask("half")).rejects.toMatchObject({
      code: "memory_in_use",
      message: expect.stringMatching(
        /needs \d+ MiB on cpu, where 40 MiB is available: .* 760 MiB of the container's 800 MiB/,
      ),
    });
    expect((await call("get_cluster_details")).nodes[0].devices).toMatchObject([
      { outsideBytes: null, availableBytes: 40 * MiB },
    ]);
    expect((await call("get_host_memory_status")).nodes).toMatchObject([
      { container: { limitBytes: LIMIT, unreclaimableBytes: 760 * MiB }, warmBudgetBytes: 0 },
    ]);
  });

  test("Berth's own engines are not counted twice", async () => {
    const spec = { source: berth.generate("little"), contextLength: 512, prewarm: "Never" };
    const littleBytes = (await berth.place("little", spec)).status.memory.totalBytes;
    simulate({ anon: LIMIT - needBytes - littleBytes - 16 * MiB, file: 0 });
    await berth.ask("half");
    await berth.ask("little");
    expect(await berth.resident()).toEqual(["half", "little"]);
  });

  test("the weights of loaded CPU models are taken from the room for other files", async () => {
    await berth.ask("half");
    const weightsBytes = statSync(join(berth.modelsDir, "half.gguf")).size;
    const path = join(berth.modelsDir, "other.gguf");
    writeFileSync(path, "");
    truncateSync(path, 64 * MiB);
    // A tenth stays free, and the rest would hold the weights or the file, but not both.
    simulate({ anon: 0.9 * LIMIT - weightsBytes - 32 * MiB, file: 0 });
    expect((await call("prewarm_models", { path })).warmed[0].skipped).toMatch(/needs 64 MiB.* loaded models keep/);
    expect(cachedBytes(path)).toBe(0);
  });

  test("under memory pressure warming waits, and says so", async () => {
    simulate({ anon: 40 * MiB, file: 0, pressure: 35 });
    const source = berth.generate("waiting", "tiny", 2);

    dropPages(pathOf(source));
    expect((await call("prewarm_models", { path: source })).warmed[0].skipped).toMatch(/under pressure.* 35%/);
    expect(cachedBytes(pathOf(source))).toBe(0);
    simulate({ anon: 40 * MiB, file: 0 });
    await expect.poll(() => cachedShare(pathOf(source))).toBeGreaterThan(WHOLE);
  });
});
