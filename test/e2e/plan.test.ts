import { execFile, execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { MiB } from "../../src/api/units.ts";
import { startModelHost } from "../stand-ins/model-host.ts";
import { startServer, startWorker } from "../support/by-hand.ts";
import { writeAdapter, writeModel, writeProjector } from "../support/models.ts";
import { debianLlama, debianLlamaMissing, defaultLlama, inRepo } from "../support/programs.ts";

const dir = mkdtempSync(join(tmpdir(), "berth-plan-test-"));
const tiny = writeModel(join(dir, "a 100% tiny.gguf"));
let llama;

beforeAll(async () => (llama = await defaultLlama()));
afterAll(() => rmSync(dir, { recursive: true, force: true }));

const run = (args, env) =>
  new Promise((resolve) => {
    const options = { cwd: dir, env: { ...process.env, ...env } };
    execFile(process.execPath, [inRepo("dist/berth.js"), "plan", ...args], options, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
  });

async function plan(model, devices, more = [], env = {}) {
  const { code, stdout, stderr } = await run([model, "--devices", devices, "--json", ...more], env);
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  return JSON.parse(stdout);
}

const valueOf = ({ args }, flag) => args[args.indexOf(flag) + 1];
const mebibytes = (bytes) => `${Math.ceil(bytes / MiB)}Mi`;

async function serve(llamaDir, args) {
  const server = await startServer(`${llamaDir}/llama-server`, [...args, "--no-warmup"]);
  onTestFinished(server.stop);
  return server;
}

test("a model is split over GPUs and nodes, in JSON and as a table", async () => {
  const long = ["--context", "131072"];
  const whole = await plan("a 100% tiny.gguf", "a:24Gi", long);
  expect(whole).toMatchObject({ fits: true, head: "a", shards: [{ node: "a", device: "CUDA0", layers: 9 }] });
  const { weightsBytes, kvBytes, computeBytes, totalBytes } = whole.memory;
  expect([kvBytes, totalBytes]).toEqual([512 * MiB, weightsBytes + kvBytes + computeBytes]);

  // Each has room for three of the eight blocks.
  const size = mebibytes(whole.shards[0].bytes - 300 * MiB);
  const devices = `a:${size},a:${size},b:${size}`;
  const [split, { stdout }] = await Promise.all([
    plan(tiny, devices, long),
    run([tiny, "--devices", devices, ...long]),
  ]);
  expect(split.shards.map(({ node, device }) => `${node}/${device}`).sort()).toEqual(["a/CUDA0", "a/CUDA1", "b/CUDA0"]);
  expect(valueOf(split, "--tensor-split")).toBe(split.shards.map(({ layers }) => layers).join());
  expect(valueOf(split, "--rpc")).toBe(`${split.workers[0].node}:50052`);
  expect(stdout).toMatch(/^It fits with a context of 131072.*\n\nNODE +DEVICE +LAYERS +MEMORY +RAM BESIDES\n/);
  expect(stdout).toContain(`llama-server --model '${tiny}' --rpc`);
});

test("a misfit is an answer, and its fixes can be given as flags", async () => {
  const misfit = await plan(tiny, "a:1200Mi", ["--context", "131072"]);
  expect(misfit).toMatchObject({ fits: false, shards: [], args: [], availableBytes: 1200 * MiB });
  expect(misfit.neededBytes).toBeGreaterThan(1200 * MiB);
  expect(misfit.message).toMatch(/set kvCache to q8_0, or set cpuOffload to Layers, or add a device/);
  const [shorter, smaller, offloaded] = await Promise.all([
    plan(tiny, "a:1200Mi", ["--context", /\d+/.exec(misfit.fixes[0])[0]]),
    plan(tiny, "a:1200Mi", ["--context", "131072", "--kv-cache", "q8_0", "--backend", "Vulkan"]),
    plan(tiny, "a:1200Mi", ["--context", "131072", "--cpu-offload", "Layers"]),
  ]);
  expect(shorter.fits).toBe(true);
  expect(valueOf(smaller, "--device")).toBe("Vulkan0");
  expect(offloaded.shards.map(({ device }) => device)).toEqual(["cpu", "CUDA0"]);
});

test("bad input exits with 2, and names the cause", async () => {
  writeFileSync(join(dir, "cut.gguf"), readFileSync(tiny).subarray(0, MiB));
  const cases = [
    [["absent.gguf", "--devices", "a:1Gi"], "absent.gguf does not exist"],
    [["cut.gguf", "--devices", "a:1Gi"], "is truncated"],
    [["ftp://host/m.gguf", "--devices", "a:1Gi"], "The source must be"],
    [[tiny], "required option '--devices"],
    [[tiny, "--devices", "24Gi"], '"24Gi" is not NODE:SIZE'],
    [[tiny, "--devices", "a:24GB"], '"24GB" is not a size'],
    [[tiny, "--devices", "a:1Gi", "--context", "0"], "--context"],
    [[tiny, "--devices", "a:1Gi", "--fast"], "unknown option '--fast'"],
    [[tiny, "--devices", "a:1Gi", "--llama-cpp", dir], "has no llama-server"],
    [[tiny, "--devices", "a:1Gi,a:1Gi", "--backend", "cpu"], "a has more"],
  ];
  const results = await Promise.all(cases.map(([args]) => run(args)));
  expect(results).toEqual(cases.map(([, cause]) => ({ code: 2, stdout: "", stderr: expect.stringContaining(cause) })));
});

test("the arguments run on the given build, with the model's parts, projector and adapter", async () => {
  mkdirSync(join(dir, "vision"));
  const split = ["--split-max-tensors", "40", tiny, join(dir, "vision/seer")];
  execFileSync(join(llama, "llama-gguf-split"), split, { stdio: "ignore" });
  const projector = writeProjector(join(dir, "vision/mmproj-seer.gguf"), "tiny", { layers: 1, embd: 128 });
  const more = ["--llama-cpp", llama, "--adapter", writeAdapter(join(dir, "lora.gguf")), "--context", "2048"];
  const planned = await plan("vision/seer-00002-of-00002.gguf", "a:1Gi", [...more, "--backend", "cpu"]);
  expect(valueOf(planned, "--mmproj")).toBe(projector);
  const server = await serve(llama, planned.args);
  expect(await server.ask()).toMatch(/w\d+/);
  expect(server.bufferBytes("KV")).toBe(planned.memory.kvBytes);
});

test("the build's dry run settles the cache of an unfamiliar architecture", async () => {
  const model = writeModel(join(dir, "unfamiliar.gguf"), "unfamiliar");
  const [guessed, checked] = await Promise.all([plan(model, "a:8Gi"), plan(model, "a:8Gi", ["--llama-cpp", llama])]);
  expect([guessed.memory.uncertain, checked.memory.uncertain]).toEqual([true, undefined]);
  expect(checked.memory.kvBytes).toBeLessThan(guessed.memory.kvBytes);
});

test.skipIf(debianLlamaMissing)("the arguments of a split run on a build with RPC and no GPU", async () => {
  const more = ["--llama-cpp", debianLlama(), "--context", "16384"];
  const whole = await plan(tiny, "a:1Gi", more);
  const size = mebibytes(whole.memory.totalBytes - 20 * MiB);
  const split = await plan(tiny, `a:${size},b:${size}`, more);
  expect(split.shards.map(({ device }) => device)).toEqual(["cpu", "cpu"]);
  const worker = await startWorker(debianLlama());
  onTestFinished(worker.stop);
  const args = split.args.map((arg) => (arg === valueOf(split, "--rpc") ? worker.address : arg));
  const [one, two] = await Promise.all([serve(debianLlama(), whole.args), serve(debianLlama(), args)]);
  expect(await two.ask()).toBe(await one.ask());
  expect(two.bufferBytes("KV", "RPC\\S+")).toBe((split.shards[1].layers - 1) * 8 * MiB);
});

test("of a remote model only the header is read, and the token goes to the hub alone", async () => {
  const host = await startModelHost();
  onTestFinished(host.close);
  writeFileSync(join(dir, "ca.crt"), host.ca);
  const env = { NODE_EXTRA_CA_CERTS: join(dir, "ca.crt"), HF_ENDPOINT: host.hubUrl, no_proxy: "127.0.0.1" };
  host.add("o/r/tiny-Q8_0.gguf", readFileSync(tiny), { token: "secret" });
  const [local, fromHub, fromUrl, refused] = await Promise.all([
    plan(tiny, "a:8Gi"),
    plan("hf://o/r:Q8_0", "a:8Gi", [], { ...env, HF_TOKEN: "secret" }),
    plan(`${host.storeUrl}/o/r/tiny-Q8_0.gguf`, "a:8Gi", [], { ...env, HF_TOKEN: "secret" }),
    run(["hf://o/r", "--devices", "a:8Gi"], { ...env, HF_TOKEN: "" }),
  ]);
  expect([fromHub.memory, fromUrl.memory]).toEqual([local.memory, local.memory]);
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringMatching(/GatedRepo.*HF_TOKEN/) });
  const reads = host.requests.filter((request) => request.host === "store");
  expect(reads.map(({ range }) => range).sort()).toEqual(["bytes=0-0", ...Array(2).fill(`bytes=0-${MiB - 1}`)]);
  expect(reads.filter(({ authorization }) => authorization)).toEqual([]);
});
