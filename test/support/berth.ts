import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import OpenAI from "openai";
import { GPU_NODES } from "../../src/api/gpu-node.ts";
import { MODEL_PLACEMENTS } from "../../src/api/model-placement.ts";
import { isUnderWay, whyNotReady } from "../../src/api/readiness.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { issueCertificate } from "../../src/rpc/certificates.ts";
import { writeModel } from "./models.ts";
import { descendantsOf, until } from "./processes.ts";
import { inRepo, kubectlProgram } from "./programs.ts";

export const placement = (name, spec, namespace = "default") => ({
  apiVersion: "gpuberth.dev/v1alpha1",
  kind: "ModelPlacement",
  metadata: { name, namespace },
  spec,
});

export const HELLO = [{ role: "user", content: "Hello" }];

/** A `berth up` of the built package, in a folder of its own, with the clients that users would point at it. */
export class Berth {
  dir = mkdtempSync(join(tmpdir(), "berth-test-"));
  stateDir = join(this.dir, "state");
  modelsDir = join(this.dir, "models");
  output = "";
  spawned = [];
  spawnEnv = {};

  constructor() {
    mkdirSync(this.modelsDir);
  }

  async start(flags = [], env = {}) {
    const args = [
      inRepo("dist/berth.js"),
      "up",
      "--state-dir",
      this.stateDir,
      "--models-dir",
      this.modelsDir,
      "--port",
      "0",
      ...flags,
    ];
    const connectionFile = join(this.stateDir, "connection.json");
    rmSync(connectionFile, { force: true });
    this.process = spawn(process.execPath, args, {
      env: { ...process.env, ...env },
      stdio: ["ignore", "pipe", "pipe"],
    });
    this.exited = once(this.process, "close");
    const killOnExit = () => this.process.kill("SIGKILL");
    process.once("exit", killOnExit);
    this.process.once("exit", () => process.off("exit", killOnExit));
    for (const stream of [this.process.stdout, this.process.stderr]) stream.on("data", (text) => (this.output += text));
    await until("berth up", () => existsSync(connectionFile) || this.process.exitCode !== null, 600_000);
    if (this.process.exitCode !== null)
      throw new Error(`berth up failed:\n${await this.exited.then(() => this.output)}`);
    return this.connect(JSON.parse(readFileSync(connectionFile, "utf8")));
  }

  /** Points the clients at `{ url, token, kubeconfig }`. */
  connect(connection) {
    Object.assign(this, connection);
    this.kube = new KubeClient(this.kubeconfig);
    this.openai = this.openaiAs(this.token);
    return this;
  }

  async stop() {
    await Promise.all(this.spawned.map((program) => program.stop()));
    this.process?.kill("SIGTERM");
    await this.exited;
  }

  async dispose() {
    await this.stop();
    rmSync(this.dir, { recursive: true, force: true });
  }

  /** No retries, so that a test sees every failure. */
  openaiAs(apiKey) {
    return new OpenAI({ baseURL: `${this.url}/v1`, apiKey, maxRetries: 0 });
  }

  async mcp(token = this.token, url = `${this.url}/mcp`, headers = {}) {
    const client = new Client({ name: "test", version: "1" });
    const requestInit = { headers: { authorization: `Bearer ${token}`, ...headers } };
    await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
    // Once it has listed the tools, the client checks each result against its output schema.
    await client.listTools();
    const call = async (name, args = {}, options = undefined) => {
      const result = await client.callTool({ name, arguments: args }, undefined, options);
      if (result.isError) throw new Error(result.content[0].text);
      return result.structuredContent;
    };
    return { client, call };
  }

  fetch(path, { body, headers, ...init } = {}) {
    return fetch(this.url + path, {
      method: body === undefined ? "GET" : "POST",
      headers: { authorization: `Bearer ${this.token}`, ...headers },
      body: typeof body === "object" ? JSON.stringify(body) : body,
      ...init,
    });
  }

  async kubectl(args, input = "") {
    const run = promisify(execFile)(await kubectlProgram(), [
      "--kubeconfig",
      this.kubeconfig,
      "--cache-dir",
      join(this.dir, "kubectl"),
      ...args,
    ]);
    run.child.stdin.on("error", () => undefined).end(input);
    return (await run).stdout;
  }

  /** Runs a `berth` command against this cluster, and resolves with what it printed. */
  async cli(...args) {
    const env = { ...process.env, KUBECONFIG: this.kubeconfig };
    return (await promisify(execFile)(process.execPath, [inRepo("dist/berth.js"), ...args], { env })).stdout.trim();
  }

  /** Starts one of Berth's programs beside the others. It is ended with them, if not before. */
  spawn(...args) {
    const child = spawn(process.execPath, [inRepo("dist/berth.js"), ...args], {
      env: { ...process.env, ...this.spawnEnv },
    });
    const program = {
      output: "",
      exited: once(child, "close").then(([code]) => code),
      stop: () => (child.kill("SIGTERM"), program.exited),
    };
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (program.output += text));
    this.spawned.push(program);
    return program;
  }

  apply(...objects) {
    return this.kubectl(["apply", "-f", "-"], objects.map((object) => JSON.stringify(object)).join("\n"));
  }

  get(name, namespace = "default") {
    return this.kube.get(MODEL_PLACEMENTS, { name, namespace });
  }

  /** Resolves with the placement once it is Ready, or has failed. */
  settled(name, namespace = "default") {
    return until(`${name} to settle`, async () => {
      const found = await this.get(name, namespace);
      const notReady = whyNotReady(found);
      return (!notReady || !isUnderWay(notReady)) && found;
    });
  }

  async place(name, spec, namespace = "default") {
    await this.kube.create(MODEL_PLACEMENTS, placement(name, spec, namespace), namespace);
    return this.settled(name, namespace);
  }

  async edit(name, spec) {
    await this.kube.patch(MODEL_PLACEMENTS, { name, namespace: "default" }, { spec });
    return this.settled(name);
  }

  /** Resolves once the first node's agent has applied the reserve. */
  async setReserve(reserve) {
    await this.kube.patch(GPU_NODES, { name: "node-1" }, { spec: { reserve } });
    await until("the reserve to apply", async () => {
      const [{ totalBytes, allocatableBytes }] = (await this.node()).status.devices;
      return allocatableBytes === totalBytes - reserve;
    });
  }

  node() {
    return this.kube.get(GPU_NODES, { name: "node-1" });
  }

  remove(name, namespace = "default") {
    return this.kube.delete(MODEL_PLACEMENTS, { name, namespace });
  }

  /** Writes a generated model into the model folder, and returns its source. */
  generate(name, shape = "tiny", seed = 1, options = undefined) {
    return `file://${writeModel(join(this.modelsDir, `${name}.gguf`), shape, seed, options)}`;
  }

  /** The greedy answer. */
  async ask(model, options = {}, requestOptions = undefined) {
    const completion = await this.openai.chat.completions.create(
      { model, messages: HELLO, max_tokens: 4, temperature: 0, ...options },
      requestOptions,
    );
    return completion.choices[0].message.content;
  }

  /** Starts a streamed answer. `begun` resolves at its first token, and `done` with all of it. */
  stream(model, options = {}, requestOptions = undefined) {
    const answer = { tokens: [], finishReason: undefined };
    answer.begun = new Promise((begin, fail) => {
      const request = { model, messages: HELLO, temperature: 0, stream: true, ...options };
      answer.done = this.openai.chat.completions.create(request, requestOptions).then(async (chunks) => {
        for await (const { choices } of chunks) {
          if (choices[0]?.delta.content) begin(answer.tokens.push(choices[0].delta.content));
          answer.finishReason ??= choices[0]?.finish_reason ?? undefined;
        }
        return answer;
      });
      answer.done.then(begin, fail);
    });
    answer.begun.catch(() => undefined);
    return answer;
  }

  /** A certificate of its authority. */
  credentialsFor(name) {
    return issueCertificate(JSON.parse(readFileSync(join(this.stateDir, "state.json"), "utf8")).authority, name, 1);
  }

  part(name) {
    return JSON.parse(readFileSync(join(this.stateDir, "parts.json"), "utf8")).parts[name];
  }

  /** Kills a part, and waits until `berth up` has started it again. */
  async restart(name, signal = "SIGKILL") {
    const { pid } = this.part(name);
    process.kill(pid, signal);
    await until(`${name} to restart`, () => this.part(name).pid !== pid);
    if (this.part(name).metricsUrl)
      await until(`${name} to serve`, async () => (await fetch(new URL("/readyz", this.part(name).metricsUrl))).ok);
  }

  /** The sum of a metric's series that have the given labels. */
  async metric(part, name, labels = {}) {
    const response = await fetch(this.part(part).metricsUrl, { headers: { authorization: `Bearer ${this.token}` } });
    return (await response.text())
      .split("\n")
      .filter((line) => line.startsWith(`${name}{`) || line.startsWith(`${name} `))
      .filter((line) => Object.entries(labels).every(([label, value]) => line.includes(`${label}="${value}"`)))
      .reduce((total, line) => total + Number(line.split(" ").at(-1)), 0);
  }

  loads(model) {
    return this.metric("node-1", "berth_load_duration_seconds_count", model ? { model: `default/${model}` } : {});
  }

  /** The engine processes, as the system sees them. A primed one is stopped. */
  engines(node = "node-1") {
    return descendantsOf(this.part(node).pid)
      .filter(({ command }) => command.includes(" --alias "))
      .map((engine) => ({
        ...engine,
        model: / --alias (\S+)/.exec(engine.command)[1],
        isStopped: engine.state.startsWith("T"),
      }));
  }

  workers(node) {
    return descendantsOf(this.part(node).pid).filter(({ command }) => command.includes("rpc-server "));
  }

  /** The models that the node's ledger has as loaded. */
  async resident(node = "node-1") {
    const text = await (await fetch(this.part(node).metricsUrl)).text();
    return [...text.matchAll(/^berth_model_resident\{model="default\/([^"]+)".* 1$/gm)].map(([, name]) => name).sort();
  }

  log(name) {
    return readFileSync(join(this.stateDir, "logs", `${name}.log`), "utf8");
  }
}

/** Calls `sample` again and again until the returned function is called, which gives the results. */
export function keepSampling(sample, pauseMs = 10) {
  const results = [];
  let isDone = false;
  const loop = (async () => {
    for (const deadline = Date.now() + 80_000; !isDone && Date.now() < deadline; await sleep(pauseMs))
      results.push(await sample());
  })();
  loop.catch(() => undefined);
  return async () => {
    isDone = true;
    await loop;
    return results;
  };
}
