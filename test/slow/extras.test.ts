import { once } from "node:events";
import { readFileSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { GiB, MiB, sum } from "../../src/api/units.ts";
import { INFERENCE_PATHS } from "../../src/rpc/inference.ts";
import { startModelHost } from "../stand-ins/model-host.ts";
import { Berth, HELLO } from "../support/berth.ts";
import { ramBytesOf, startServer, withImage } from "../support/by-hand.ts";
import { writeAdapter, writeModel, writeProjector } from "../support/models.ts";
import { debianLlama, debianLlamaMissing, defaultLlama } from "../support/programs.ts";

const berth = new Berth();
let host;

const inFolder = (name) => join(berth.modelsDir, name);
const file = (path) => `file://${path}`;
const SMALL = { layers: 1, embd: 128, image: 224 };
const [RED, BLUE] = [withImage([255, 0, 0]), withImage([0, 0, 255])];

const model = writeModel(inFolder("base.gguf"));
const projector = writeProjector(inFolder("apart/mmproj.gguf"), "tiny", SMALL);
const adapter = writeAdapter(inFolder("apart/lora.gguf"));

const place = (name, spec) => berth.place(name, { source: file(model), contextLength: 512, ...spec });
const readiness = (placement) => findCondition(placement, "Ready");
const extrasOf = ({ status }) => status.memory.extras?.map(({ name }) => name) ?? [];
const engineOf = (name) => berth.engines().find((engine) => engine.model === name);

async function expectSight(name) {
  const ask = (messages) => berth.ask(name, { messages, max_tokens: 8 });
  const [red, blue, again] = [await ask(RED), await ask(BLUE), await ask(RED)];
  expect(red).toMatch(/^( w\d+){8}$/);
  expect(again).toBe(red);
  expect(blue).not.toBe(red);
}

beforeAll(async () => {
  host = await startModelHost();
  writeFileSync(join(berth.dir, "ca.crt"), host.ca);
  const env = { NODE_EXTRA_CA_CERTS: join(berth.dir, "ca.crt"), HF_ENDPOINT: host.hubUrl, NO_PROXY: "127.0.0.1" };
  await berth.start(["--device-memory", "1Gi", "--max-primed", "0", "--allow-host", new URL(host.storeUrl).host], env);
});
afterAll(async () => {
  host.close();
  await berth.dispose();
});

test("E2: a device that holds the model but not its extras is refused, and a larger one answers about an image", async () => {
  const bare = (await place("bare")).status.memory;
  await berth.setReserve(GiB - Math.ceil(bare.totalBytes) - MiB);
  const draft = file(writeModel(inFolder("draft.gguf"), "tied"));
  const refused = await place("whole", { projector: file(projector), draft });
  expect(readiness(refused).reason).toBe("DoesNotFit");
  expect(readiness(await berth.get("bare")).status).toBe("True");
  await expect(berth.ask("whole", { messages: RED })).rejects.toThrow(/needs/);
  expect([berth.engines(), await berth.loads()]).toEqual([[], 0]);

  const { extras, weightsBytes } = refused.status.memory;
  expect(extrasOf(refused)).toEqual(["projector", "draft"]);
  for (const extra of extras) expect(Math.min(extra.weightsBytes, extra.workingBytes)).toBeGreaterThan(MiB / 2);
  expect(weightsBytes).toBe(bare.weightsBytes + sum(extras, (extra) => extra.weightsBytes));

  await berth.setReserve(0);
  await expect.poll(async () => readiness(await berth.get("whole")).status).toBe("True");
  await expectSight("whole");
});

test("a projector beside a model is used, unless the spec says none", async () => {
  writeProjector(inFolder("pair/mmproj-F16.gguf"), "tiny", SMALL);
  const source = file(writeModel(inFolder("pair/seer-Q8_0.gguf")));
  expect(extrasOf(await place("found", { source }))).toEqual(["projector"]);
  await expectSight("found");

  expect(extrasOf(await berth.edit("found", { projector: "none" }))).toEqual([]);
  await expect(berth.ask("found", { messages: RED })).rejects.toThrow(/image input is not supported/);
  expect(engineOf("found").command).not.toContain("--mmproj");
});

test.for([
  ["another-name", (folder) => writeProjector(`${folder}/mmproj-other-F16.gguf`, "tiny", SMALL)],
  ["another-width", (folder) => writeProjector(`${folder}/mmproj-F16.gguf`, "qwen3", SMALL)],
  ["cut-short", (folder) => truncateSync(writeProjector(`${folder}/mmproj-F16.gguf`, "tiny", SMALL), 100_000)],
])("a projector that nobody named is ignored if it cannot be the model's: %s", async ([name, write]) => {
  write(inFolder(name));
  const placed = await place(name, { source: file(writeModel(inFolder(`${name}/lone.gguf`))) });
  expect(extrasOf(placed)).toEqual([]);
  expect(await berth.ask(name)).toMatch(/^( w\d+){4}$/);
});

test("a repository's projector comes with its model, and the token goes to no other host", async () => {
  host.add("org/seer/seer-Q4_K_M.gguf", readFileSync(model), { token: "hf_secret" });
  host.add("org/seer/mmproj-F16.gguf", readFileSync(projector));
  host.add("lora.gguf", readFileSync(adapter));
  await berth.apply({
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "hub" },
    stringData: { token: "hf_secret" },
  });
  const spec = { source: "hf://org/seer", tokenSecretRef: { name: "hub" }, adapters: [`${host.storeUrl}/lora.gguf`] };
  expect(extrasOf(await place("fetched", spec))).toEqual(["projector"]);
  await expectSight("fetched");

  const elsewhere = host.requests.filter((request) => request.host !== "hub");
  expect(elsewhere.map(({ path }) => path)).toContain("/lora.gguf");
  expect(elsewhere.filter(({ authorization }) => authorization)).toEqual([]);
});

async function expectDrafting(instance) {
  const source = instance.generate("twin", "tiny", 3);
  await instance.place("drafted", { source, draft: source, contextLength: 512 });
  const request = { model: "drafted", messages: HELLO, max_tokens: 16, temperature: 0 };
  const { timings } = await instance.openai.chat.completions.create(request);
  expect(timings.draft_n).toBeGreaterThan(0);
  expect(timings.draft_n_accepted).toBeGreaterThan(0);
}

test("a draft proposes tokens", () => expectDrafting(berth));

test.skipIf(debianLlamaMissing)("a draft proposes tokens, and a projector sees, on Debian's build", async () => {
  const debian = new Berth();
  onTestFinished(() => debian.dispose());
  await expectDrafting(await debian.start(["--device-memory", "1Gi", "--llama-cpp", debianLlama()]));
  const own = file(writeProjector(join(debian.modelsDir, "apart/mmproj.gguf"), "tiny", SMALL));
  await debian.place("seeing", { source: debian.generate("seeing"), projector: own });
  expect(await debian.ask("seeing", { messages: RED })).not.toBe(await debian.ask("seeing", { messages: BLUE }));
});

test("an adapter changes the text, whatever is in its path", async () => {
  await place("plain");
  await place("adapted", { adapters: [file(adapter)] });
  await place("comma", { adapters: [file(writeAdapter(inFolder('apart/a,"b".gguf')))] });
  const adapted = await berth.ask("adapted");
  expect(adapted).not.toBe(await berth.ask("plain"));
  expect(await berth.ask("comma")).toBe(adapted);
});

test("an extra that does not suit the model is refused with the cause", async () => {
  const cases = [
    [{ projector: file(writeProjector(inFolder("apart/mmproj-wide.gguf"), "qwen3", SMALL)) }, /width 512, .* has 256/],
    [{ projector: file(model) }, /base.gguf is not a projector/],
    [{ adapters: [file(writeAdapter(inFolder("apart/qwen.gguf"), "qwen3"))] }, /for a qwen3 model .* a llama model/],
    [{ adapters: [file(model)] }, /base.gguf is not a LoRA adapter/],
    [{ draft: berth.generate("encoder", "embedding") }, /must be chat models/],
    [{ draft: berth.generate("wordy", "tied", 1, { largeVocabulary: true }) }, /vocabulary of 128256 tokens/],
  ];
  for (const [index, [spec, cause]] of cases.entries()) {
    const refusal = readiness(await place(`mismatched-${index}`, spec));
    expect(refusal).toMatchObject({ reason: "InvalidModel", message: expect.stringMatching(cause) });
  }
});

test("an extra cannot name a file outside the model folders", async () => {
  const outside = (name) => join(berth.dir, name);
  symlinkSync(writeAdapter(outside("lora.gguf")), inFolder("apart/link.gguf"));
  const specs = [
    { projector: file(writeProjector(outside("mmproj.gguf"), "tiny", SMALL)) },
    { draft: file(writeModel(`${berth.modelsDir}/../draft.gguf`)) },
    { adapters: [file(inFolder("apart/link.gguf"))] },
  ];
  for (const [index, spec] of specs.entries()) {
    const refusal = readiness(await place(`outside-${index}`, spec));
    expect(refusal).toMatchObject({ reason: "SourceForbidden", message: expect.stringContaining("outside the model") });
  }

  const source = file(writeModel(inFolder("linked/linker.gguf")));
  symlinkSync(outside("mmproj.gguf"), inFolder("linked/mmproj.gguf"));
  expect(extrasOf(await place("beside-link", { source }))).toEqual([]);
});

test("a link to an image, which the engine would fetch, is refused on every route", async () => {
  let fetches = 0;
  const listener = createServer((_request, response) => response.end(String(++fetches)));
  await once(listener.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void listener.close());
  const url = `http://127.0.0.1:${listener.address().port}/a.png`;
  const from = (part) => [{ role: "user", content: [part] }];
  const openai = from({ type: "image_url", image_url: { url } });
  const anthropic = from({ type: "image", source: { type: "url", url } });
  const bodies = {
    "/v1/chat/completions": { messages: openai },
    "/v1/completions": { prompt: "a", messages: openai },
    "/v1/responses": { input: from({ type: "input_image", image_url: url }) },
    "/v1/messages": { messages: anthropic },
    "/v1/messages/count_tokens": { messages: from({ type: "tool_result", content: anthropic[0].content }) },
    "/v1/embeddings": { input: openai },
    "/v1/rerank": { query: "a", documents: ["b"], messages: openai },
  };
  await place("sighted", { projector: file(projector) });
  for (const path of Object.keys(INFERENCE_PATHS)) {
    const response = await berth.fetch(path, { body: { model: "sighted", max_tokens: 1, ...bodies[path] } });
    expect([response.status, await response.text()], path).toEqual([400, expect.stringContaining("fetches no link")]);
  }
  expect(fetches).toBe(0);

  const args = ["--model", model, "--mmproj", projector, "--ctx-size", "512", "--device", "none"];
  const engine = await startServer(`${await defaultLlama()}/llama-server`, args);
  onTestFinished(engine.stop);
  await expect(engine.ask({ messages: openai })).rejects.toThrow();
  expect(fetches).toBe(1);
});

test("E5: 200 distinct prompts leave each engine within its plan", { timeout: 240_000 }, async () => {
  const names = ["busy-a", "busy-b"];
  const plans = await Promise.all(
    names.map((name, seed) => place(name, { source: berth.generate(`e5-${seed}`, "tiny", seed + 7) })),
  );
  // Each engine reads 100 MiB of KV cache, which its prompt cache would keep by default.
  for (let index = 0; index < 200; index++) {
    const prompt = Array.from({ length: 256 }, (_, at) => 300 + ((index + at * 7) % 700));
    const { usage } = await berth.openai.completions.create({ model: names[index % 2], prompt, max_tokens: 1 });
    expect(usage.prompt_tokens).toBe(256);
  }
  for (const [index, { pid, command }] of names.map(engineOf).entries()) {
    expect(command).toContain("--cache-ram 0 --ctx-checkpoints 2");
    expect(ramBytesOf(pid, "VmHWM")).toBeLessThanOrEqual(plans[index].status.memory.totalBytes);
  }
  expect(sum(berth.engines(), ({ pid }) => ramBytesOf(pid, "VmHWM"))).toBeLessThanOrEqual(GiB);
});
