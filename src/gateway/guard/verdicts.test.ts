import { describe, expect, test } from "vitest";
import { GiB, MiB } from "../../api/units.ts";
import { Tally } from "../../planner/tally.ts";
import { auditHeadroom } from "./headroom.ts";
import { detectLockFailure } from "./locking.ts";
import { readPaste } from "./paste/read.ts";
import { locate, specFor } from "./sources.ts";
import { planSplit } from "./split.ts";

/** 16 GiB of blocks, and 128 KiB of cache for each token. */
const SHAPE = {
  ...{ kind: "Chat", inputBytes: 256 * MiB, outputBytes: 256 * MiB, tiedBytes: 0, largestTensorBytes: 256 * MiB },
  ...{ expertShare: 1, isFamiliar: true, trainedContext: 131_072, width: 4096, feedForwardWidth: 14_336 },
  ...{ vocabulary: 32_000, tokenizerEntries: 32_000, causal: true },
  layers: Array(32).fill({ weightsBytes: 512 * MiB, expertBytes: 0, kvElements: 2048, stateElements: 0 }),
};

async function evidenceOf(
  paste,
  sizes,
  { selector = "CUDA", isUnified = false, ramBytes = 64 * GiB, engines = [] } = {},
) {
  const devices = sizes.map((size, index) => ({
    ...{ id: `GPU-${index}`, name: `${size}G`, kind: "Gpu" },
    ...{ totalBytes: size * GiB, allocatableBytes: size * GiB - 512 * MiB },
  }));
  const ram = isUnified ? devices[0] : { id: "cpu", allocatableBytes: ramBytes - 2 * GiB };
  const node = { name: "box", labels: {}, link: "Connected", devices, ram, links: [] };
  const examination = {
    ...{ flags: [], engines, devices: [], limits: { isKnown: true, ramBytes, systemReserveBytes: 2 * GiB } },
    selectors: Object.fromEntries(devices.map(({ id }) => [id, selector])),
  };
  const witness = {
    node,
    devices,
    examination,
    sizing: { anatomy: { model: SHAPE, adapters: [] } },
    isCandidate: true,
  };
  const invocation = await readPaste(paste);
  return {
    invocation,
    spec: specFor(invocation),
    homes: [],
    witnesses: [witness],
    tally: new Tally([node]),
    unsized: [],
  };
}

const audit = async (...args) => auditHeadroom(await evidenceOf(...args));
const codesOf = ({ findings }) => findings.map(({ code }) => code);

describe("headroom", () => {
  test("all layers on too small a GPU are caught, and the layers offered are the most that fit", async () => {
    const withLayers = (layers) => audit(`Llama("a", n_gpu_layers=${layers})`, [12]);
    const { fits, findings } = await withLayers(-1);
    const layers = Number(/n_gpu_layers=(\d+)/.exec(findings[0].fix)[1]);
    expect([fits, (await withLayers(layers)).fits, (await withLayers(layers + 1)).fits]).toEqual([false, true, false]);
  });

  test("an unset context is the trained one, unless --fit shrinks it", async () => {
    const fixed = await audit("llama-server --fit off", [24]);
    expect(fixed).toMatchObject({ fits: false, contextLength: 131_072, memory: { kvBytes: 16 * GiB } });
    const fitted = await audit("llama-server", [24]);
    expect([fitted.fits, codesOf(fitted)]).toEqual([true, ["shrunk_to_fit"]]);
    expect(fitted.contextLength).toBeGreaterThan(40_000);
    expect((await audit("llama-server", [12])).findings[0].cause).toMatch(
      /about 4096 tokens, and keep about \d+ of 33/,
    );
    expect((await audit("llama-server -ngl 99", [12])).fits).toBe(false);
  });

  test("cache types and --no-kv-offload move the figures", async () => {
    const { memory } = await audit("llama-server -c 8192 -ctk q8_0 -ctv q4_0", [24]);
    expect(memory.kvBytes).toBe((8192 * 32 * 1024 * (34 + 18)) / 32);
    const onGpu = async (flag) => (await audit(`llama-server -c 8192 ${flag}`, [24])).pools[0].neededBytes;
    expect((await onGpu("")) - (await onGpu("-nkvo"))).toBe(GiB);
  });

  test("on a Mac, the working set and the whole machine are each a limit", async () => {
    const onMac = (ram) =>
      audit("llama-server -c 4096 -ngl 99", [16], { selector: "MTL0", isUnified: true, ramBytes: ram * GiB });
    expect((await onMac(24)).findings).toMatchObject([{ fix: expect.stringMatching(/iogpu.wired_limit_mb=18\d\d\d/) }]);
    const { findings } = await onMac(18);
    expect(findings.map(({ figures }) => figures.totalBytes)).toEqual([16 * GiB, 18 * GiB]);
    expect(findings[0].fix).not.toContain("iogpu");
  });

  test("on other unified memory, layers on the CPU save nothing", async () => {
    const paste = "llama-server -c 4096 -ngl 10";
    expect((await audit(paste, [16])).fits).toBe(true);
    expect(await audit(paste, [16], { isUnified: true })).toMatchObject({
      fits: false,
      pools: [{ memory: "unified" }],
    });
  });

  test.each([
    ["llama-server -c 8192 -np 4", "context_divided"],
    ["llama-server -c 512 -cram -1", "prompt_cache"],
    ["llama-server -c 512 -dev CUDA1", "no_such_device"],
    ["llama-server -c 512 -fa off -ctv q8_0", "needs_flash_attention"],
    ["docker run llama.cpp:server-cuda -c 512 -ngl 99", "no_gpu"],
    ["docker run -m 100m --gpus all llama.cpp:server-cuda -c 512", "container_too_small"],
    ["Llama('a')", "gpu_unused"],
  ])("%s has the one finding %s", async (paste, code) => {
    expect(codesOf(await audit(paste, [24]))).toEqual([code]);
  });
});

describe("splits", () => {
  const plan = async (paste, sizes) => planSplit(await evidenceOf(paste, sizes));

  test("an even split over unequal cards is corrected to one that passes", async () => {
    const even = await plan("llama-server -c 4096 -ngl 99 -ts 1,1", [16, 6]);
    expect([even.given.tensorSplit, codesOf(even)]).toEqual([
      [17, 16],
      ["does_not_fit", "even_split"],
    ]);
    const mended = await plan(`llama-server -c 4096 ${even.corrected.arguments.join(" ")}`, [16, 6]);
    expect(mended).toMatchObject({ given: { fits: true, tensorSplit: even.corrected.tensorSplit }, findings: [] });
    expect(codesOf(await plan("llama-server -c 4096 -ngl 99 -ts 1,1", [12, 12]))).toEqual([]);
  });

  test("CUDA_VISIBLE_DEVICES orders the cards, and hides a main GPU", async () => {
    const { given } = await plan("CUDA_VISIBLE_DEVICES=1,0 llama-server -c 512 -ngl 99 -ts 1,3", [16, 6]);
    expect(given).toMatchObject({ fits: true, shards: [{ device: "GPU-1" }, { device: "GPU-0" }] });
    const paste = "llama-server -c 512 -sm none -mg 1";
    expect(codesOf(await plan(paste, [24, 24]))).toEqual([]);
    expect((await plan(`CUDA_VISIBLE_DEVICES=1 ${paste}`, [24, 24])).findings).toMatchObject([
      { severity: "error", code: "no_such_main_gpu", figures: { gpus: 1, mainGpu: 1 } },
    ]);
  });
});

describe("locking", () => {
  test("only the weights in RAM count against the limits", async () => {
    const detect = async (paste) => codesOf(detectLockFailure(await evidenceOf(paste, [24])));
    expect(await detect("ulimit -l 1048576; llama-server -c 512 --mlock -ngl 99")).toEqual([]);
    expect(await detect("ulimit -l 1048576; llama-server -c 512 --mlock -ngl 0")).toEqual(["mlock_over_limit"]);
    expect(await detect("docker run -m 8g --cap-add IPC_LOCK llama.cpp:server --mlock")).toEqual(["mlock_over_memory"]);
  });

  test("weights that have left RAM are reported with their faults", async () => {
    const detect = async (residentBytes) => {
      const engines = [{ mappedBytes: 256 * MiB, residentBytes, majorFaultsSinceLoad: 70, warnings: [] }];
      return detectLockFailure({ ...(await evidenceOf("llama-server", [24], { engines })), invocation: undefined });
    };
    expect((await detect(255 * MiB)).findings).toEqual([]);
    expect((await detect(MiB)).findings).toMatchObject([
      { code: "pages_dropped", figures: { majorFaultsSinceLoad: 70 } },
    ]);
  });
});

test("a file is found by its name, then by its folders, and a tie is not guessed", async () => {
  const find = async (flags) => locate(await readPaste(`llama-server ${flags}`), ["/m/x/a.gguf", "/m/y/a.gguf"]);
  expect((await find("-m $HOME/y/a.gguf --mmproj /m/hidden.gguf")).problem).toContain("No file in the model folders");
  await expect(find(`-m a.gguf ${"x ".repeat(2001)}`)).rejects.toThrow("up to 2000 words");
  expect((await find("-m $HOME/y/a.gguf --mmproj ~/mmproj.gguf")).sources).toMatchObject({
    source: "file:///m/y/a.gguf",
    projector: "file:///m/y/mmproj.gguf",
  });
  expect((await find("-m a.gguf")).problem).toMatch(/could be any of/);
  expect((await find("-m b.gguf")).problem).toMatch(/No file/);
  expect((await find("-mu https://localhost/a.gguf")).problem).toMatch(/names no model file/);
});
