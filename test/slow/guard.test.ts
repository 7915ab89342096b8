import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { GiB, MiB } from "../../src/api/units.ts";
import { freePort } from "../../src/runtime/ports.ts";
import { standInDriver } from "../stand-ins/driver.ts";
import { startModelHost } from "../stand-ins/model-host.ts";
import { placeScripted, STAND_IN_ENGINE } from "../stand-ins/scripted-models.ts";
import { Berth } from "../support/berth.ts";
import { startServer } from "../support/by-hand.ts";
import { until } from "../support/processes.ts";
import { debianLlama, debianLlamaMissing, defaultLlama, inRepo } from "../support/programs.ts";

const codesOf = ({ findings }) => findings.map(({ code }) => code);

/** Runs a synthesised command as a person would: in a shell. */
async function runServer(command) {
  const server = await startServer("sh", ["-c", `exec env ${command} "$@"`, "sh"]);
  onTestFinished(server.stop);
  return server;
}

async function runWorker(command) {
  const worker = spawn("sh", ["-c", `exec env ${command}`], { stdio: "ignore" });
  const closed = once(worker, "close");
  onTestFinished(() => (worker.kill("SIGKILL"), closed));
  await until("the worker", async () => {
    const socket = connect(Number(/--port (\d+)/.exec(command)[1]), "127.0.0.1");
    return once(socket, "connect").finally(() => socket.destroy());
  });
}

const DROP = "setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock";
const STARVE = `${process.getuid() === 0 ? DROP : ""} prlimit --memlock=${MiB}`;
const cannotStarve = spawnSync("sh", ["-c", `${STARVE} true`]).status !== 0 && "it needs setpriv and prlimit";

describe("with a real llama.cpp on two nodes", () => {
  const berth = new Berth();
  const llama = join(berth.dir, "llama");
  const AWKWARD = `it's a $(model) "one"`;
  let call, hub;

  beforeAll(async () => {
    const real = debianLlamaMissing ? await defaultLlama() : debianLlama();
    mkdirSync(llama);
    symlinkSync(join(real, "ggml-rpc-server"), join(llama, "ggml-rpc-server"));
    const wrapper = `case "$*" in *starved*) exec ${STARVE} ${real}/llama-server "$@";; esac\nexec ${real}/llama-server "$@"`;
    writeFileSync(join(llama, "llama-server"), `#!/bin/sh\n${wrapper}\n`, { mode: 0o755 });
    hub = await startModelHost();
    writeFileSync(join(berth.dir, "ca.pem"), hub.ca);
    berth.generate(AWKWARD);
    const source = berth.generate("chat");
    hub.add("org/repo/chat-Q8_0.gguf", readFileSync(source.slice("file://".length)));
    const env = { HF_ENDPOINT: hub.hubUrl, NODE_EXTRA_CA_CERTS: join(berth.dir, "ca.pem"), NO_PROXY: "127.0.0.1" };
    await berth.start(
      [
        "--nodes",
        "2",
        "--device-memory",
        "200Mi",
        "--llama-cpp",
        llama,
        "--max-primed",
        "0",
        "--allow-host",
        "127.0.0.1",
      ],
      env,
    );
    ({ call } = await berth.mcp());
    await berth.settled("chat");
  });
  afterAll(() => (hub?.close(), berth.dispose()));

  test("a placement is audited with the planner's figures, and its command answers as Berth does", async () => {
    const { status } = await berth.get("chat");
    const audit = await call("audit_memory_headroom", { model: "chat" });
    expect(audit).toMatchObject({ fits: true, memory: status.memory, findings: [], undetermined: [] });
    const { command } = await call("synthesize_launch_args", { model: "chat" });
    expect(await (await runServer(command)).ask()).toBe(await berth.ask("chat"));
  });

  test("a paste that does not fit becomes, with its fix, a command that runs and keeps the user's text", async () => {
    const alias = `my "model"; $(touch ${berth.dir}/ran)`;
    const paste = `$ llama-server -m ~/'it'\\''s a $(model) "one".gguf' \\\r\n --alias='${alias}' --no-such-flag 3`;
    const audit = await call("audit_memory_headroom", { code_content: `${paste} --fit off -c 60000` });
    expect([audit.fits, codesOf(audit)]).toEqual([false, ["does_not_fit", "joined_value", "unknown_flag"]]);

    const code_content = `${paste} ${/--ctx-size \d+/.exec(audit.findings[0].fix)[0]}`;
    const { fits, memory } = await call("audit_memory_headroom", { code_content });
    const { command, notes } = await call("synthesize_launch_args", { code_content });
    const server = await runServer(command);
    expect([fits, server.bufferBytes("KV")]).toEqual([true, memory.kvBytes]);
    expect((await (await fetch(`${server.url}/v1/models`)).json()).data[0].id).toBe(alias);
    expect(notes.join()).toContain("--no-such-flag");
    expect(await call("audit_memory_headroom", { code_content: command })).toMatchObject({ fits: true, memory });
  });

  test.skipIf(debianLlamaMissing)("the commands of a split over nodes run, with the planned layers", async () => {
    // The shortest of these contexts that no one node holds.
    let code_content, best;
    for (let thousands = 10; thousands < 60 && !(best?.shards.length > 1); thousands += 2) {
      code_content = `Llama('chat.gguf', n_ctx=${thousands}_000)`;
      ({ best } = await call("plan_tensor_split", { code_content }));
    }
    const launch = await call("synthesize_launch_args", { code_content });
    expect([launch.workers.length, codesOf(launch)]).toEqual([1, ["rpc_unauthenticated"]]);
    await runWorker(launch.workers[0].command);
    const server = await runServer(launch.command);
    expect(await server.ask()).toBe(await berth.ask("chat"));
    const remote = best.shards.find(({ node }) => node !== best.head);
    expect(server.log.match(/layer +\d+ assigned to device RPC|offloaded \d+/g).at(-1)).toBe(
      `offloaded ${remote.layers}`,
    );
  });

  test("a real mlock failure is measured, where a lock that succeeds has no finding", async ({ skip }) => {
    skip(Boolean(cannotStarve), cannotStarve || undefined);
    const detect = async (model) => {
      await berth.place(model, { source: (await berth.get("chat")).spec.source, mlock: true, contextLength: 256 });
      await berth.ask(model);
      return call("detect_mmap_lock_failure", { model });
    };
    const failed = await detect("starved");
    expect(failed.findings).toMatchObject([{ code: "mlock_failed", figures: { limitBytes: MiB } }]);
    expect(failed.nodes[0].engines[0].log.join()).toContain("failed to mlock");
    const locked = await detect("locked");
    expect(locked.findings).toEqual([]);
    expect(locked.nodes[0].engines[0].lockedBytes).toBeGreaterThanOrEqual(locked.nodes[0].weightsInRamBytes);

    const { command } = await call("synthesize_launch_args", { model: "starved" });
    const foreseen = await call("detect_mmap_lock_failure", { code_content: `ulimit -l 1024\n${command}` });
    expect(codesOf(foreseen)).toEqual(["mlock_over_limit"]);
    expect((await runServer(command)).log).toContain("failed to mlock");
  });

  test("a repository is sized from its header, and a missing file still gets the other checks", async () => {
    const local = await call("audit_memory_headroom", { code_content: "Llama('chat.gguf')" });
    const code_content = "Llama.from_pretrained('org/repo', filename='*q8_0.gguf')";
    expect(await call("audit_memory_headroom", { code_content })).toMatchObject({ fits: true, memory: local.memory });
    expect(hub.requests.filter(({ host, range }) => host === "store" && !/-\d+$/.test(range))).toEqual([]);
    expect((await call("synthesize_launch_args", { code_content })).command).toContain("--hf-repo org/repo:q8_0 ");

    expect(await call("detect_mmap_lock_failure", { code_content: "llama-cli -m gone.gguf --no-mmap" })).toMatchObject({
      findings: [{ code: "mmap_off", figures: { copiedBytes: null } }],
      undetermined: [expect.stringContaining("gone.gguf")],
    });
  });

  test("mistakes are named", async () => {
    for (const args of [{}, { model: "chat", code_content: "llama-server" }])
      await expect(call("audit_memory_headroom", args)).rejects.toThrow("Give either");
    await expect(call("plan_tensor_split", { model: "chat", node: "x" })).rejects.toThrow("node-1/cpu, node-2/cpu");
    expect(codesOf(await call("plan_tensor_split", { model: "chat", proportions: [1, 1, 1] }))).toEqual([
      "too_many_shares",
    ]);
  });

  test("a file is hidden from a caller that may see none of its placements", async () => {
    await berth.kubectl(["create", "clusterrole", "nodes", "--verb=get", "--resource=gpunodes"]);
    const key = await berth.cli("keys", "create", "nodes", "--role", "none");
    const [{ user }] = JSON.parse(await berth.cli("keys", "list", "--json"));
    await berth.kubectl(["create", "clusterrolebinding", "nodes", "--clusterrole=nodes", `--user=${user}`]);
    const audit = await (await berth.mcp(key)).call("audit_memory_headroom", { code_content: "Llama('chat.gguf')" });
    expect(audit).toMatchObject({ fits: null, undetermined: [expect.stringContaining("No file")] });
  });

  test("a node that does not answer is named, and the others still serve", async () => {
    const { pid } = berth.part("node-2");
    process.kill(pid, "SIGSTOP");
    onTestFinished(() => process.kill(pid, "SIGCONT"));
    const audit = await call("audit_memory_headroom", { code_content: "Llama('chat.gguf')" });
    expect(audit).toMatchObject({ fits: true, pools: [{ node: "node-1" }], unreachable: ["node-2"] });
  });
});

describe("with simulated cards", () => {
  const berth = new Berth();
  const [LARGE, SMALL] = ["GPU-11111111", "GPU-22222222"];
  let call, driver;

  beforeAll(async () => {
    driver = await standInDriver(join(berth.dir, "driver"), [
      { uuid: LARGE, bytes: 4 * GiB, name: "Stand-in" },
      { uuid: SMALL, bytes: 2 * GiB, name: "Stand-in" },
    ]);
    await berth.start(STAND_IN_ENGINE, driver.env);
    ({ call } = await berth.mcp());
    await placeScripted(berth, "long", {}, { contextLength: 300_000 });
  });
  afterAll(() => berth.dispose());

  test("an even split is caught, and the corrected proportions pass", async () => {
    const even = await call("plan_tensor_split", { model: "long", proportions: [0.5, 0.5] });
    expect([even.given.tensorSplit, codesOf(even)]).toEqual([
      [5, 4],
      ["does_not_fit", "even_split"],
    ]);
    const mended = await call("plan_tensor_split", { model: "long", proportions: even.corrected.tensorSplit });
    expect(mended).toMatchObject({ given: { fits: true }, findings: [] });
  });

  test("what another program has just taken, and a pinned model, count against a card", async () => {
    const audit = () =>
      call("audit_memory_headroom", { code_content: "Llama('long.gguf', n_gpu_layers=-1)", device: SMALL });
    expect((await audit()).fits).toBe(true);
    const release = driver.hold("game", SMALL, 1200 * MiB);
    expect((await audit()).findings).toMatchObject([{ code: "does_not_fit", figures: { outsideBytes: 1200 * MiB } }]);
    release();
    await placeScripted(berth, "pinned", {}, { residency: "Pinned", contextLength: 125_000, devices: [SMALL] });
    const [{ bytes }] = (await berth.get("pinned")).status.homes[0].shards;
    expect((await audit()).findings).toMatchObject([{ figures: { outsideBytes: 0, pinnedBytes: bytes } }]);
    expect((await call("audit_memory_headroom", { model: "pinned" })).fits).toBe(true);
  });

  test("a Mac has a working-set limit, and its lock limit is null with a reason", async () => {
    const apple = inRepo("test/stand-ins/apple-silicon.mjs");
    berth.spawnEnv = { NODE_OPTIONS: `--import=${apple}`, GGML_STAND_IN_METAL: "1" };
    const invitation = (await berth.cli("invite", "mac", `--address=127.0.0.1:${await freePort()}`)).split(" ").at(-1);
    const folders = ["--state-dir", join(berth.dir, "mac"), "--models-dir", berth.modelsDir];
    const own = ["--host=127.0.0.1", `--metrics-port=${await freePort()}`, ...folders, "--join", invitation];
    berth.spawn("agent", ...own, "--llama-server", inRepo("test/stand-ins/llama-server"));
    await until(
      "the Mac",
      async () => findCondition(await berth.kube.get(GPU_NODES, { name: "mac" }), "Ready").status === "True",
    );
    const question = { code_content: "llama-server -m long.gguf -c 3000000 -ngl 99 --mlock", node: "mac" };
    const { findings } = await call("audit_memory_headroom", question);
    expect(findings[0].cause).toContain("10.67 GiB as Apple's working-set limit");
    expect(await call("detect_mmap_lock_failure", question)).toMatchObject({
      nodes: [{ lockLimit: null }],
      undetermined: [expect.stringContaining("mac does not tell")],
    });
  });
});
