import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { BerthError } from "../../../api/errors.ts";
import { GiB, MiB } from "../../../api/units.ts";
import { shellCommand } from "../../../llama/command.ts";
import { readPaste } from "./read.ts";

const ALL = 2 ** 31 - 1;
const raw = String.raw;

describe("a command line", () => {
  test.each([
    ["short flags", `llama-server -m "/my models/a.gguf" -c 4096 -ngl 20`],
    ["long flags with =", raw`./bin/llama-server --model=/my\ models/a.gguf --ctx_size=4096 --n-gpu-layers='20'`],
    [
      "a fence, a prompt and CRLF",
      "Try:\r\n```bash\r\n$ llama-server \\ \r\n -m '/my models/a.gguf' \\\r\n -c 4096 -ngl 20\r\n```\r\nIt's slow.",
    ],
    [
      "a terminal with its output",
      "me@box:~/x$ llama-server -m '/my models/a.gguf' \\\n> -c 4096 -ngl 20\nerror: can't load (x",
    ],
    ["inline code", "`llama-server -m '/my models/a.gguf' -c 4096 -ngl 20`"],
    [
      "variables",
      `D="/my models"; N=4\nA="-c $((N * 1024)) -ngl \${L:-20}"\ncd x && "$BIN/llama-server" -m "$D/a.gguf" $A 2>&1 | tee log &`,
    ],
    ["an array", `A=(-m "/my models/a.gguf")\nA+=(-c 4096 -ngl 20)\nexec llama-server "\${A[@]}"`],
    [
      "the environment",
      `export LLAMA_ARG_CTX_SIZE=1 LLAMA_ARG_MODEL="/my models/a.gguf"\nLLAMA_ARG_N_GPU_LAYERS=20 llama-server -c 4096`,
    ],
    ["wrappers", `sudo -u me env LLAMA_ARG_CTX_SIZE=4096 nice -n 5 llama-cli -m "/my models/a.gguf" -ngl 20`],
    ["bash -c", `bash -c 'llama-server -m "/my models/a.gguf" -c 4096 -ngl 20'`],
    [
      "mentions",
      `# llama-server --mlock\necho llama-server -c 1\nllama-cli -m "/my models/a.gguf" -p --mlock -sys "use -c 9" -c 4096 -ngl 20 # --no-mmap`,
    ],
    ["Python", `from llama_cpp import Llama\nllm = Llama(model_path="/my models/a.gguf", n_ctx=4096, n_gpu_layers=20)`],
    [
      "Python with an alias and constants",
      `import llama_cpp as lc\nD = "/my models"\nN: int = 4 * 1_024\nif __name__ == "__main__":\n  L = 20\n  lc.Llama(f"{D}/a.gguf", n_ctx=N,  # n_ctx=1\n    n_gpu_layers=L)`,
    ],
    [
      "Python with a dictionary",
      `>>> from llama_cpp import Llama as L\n>>> kw = {"n_ctx": 2**12, **dict(n_gpu_layers=20)}\n>>> L(os.path.join("/my models", "a.gguf"), **kw)`,
    ],
    [
      "indented Python with mentions",
      `    """Llama(use_mlock=True)"""\n    # Llama(n_ctx=1)\n    with Llama("/my models/" "a.gguf", n_ctx=4096, n_gpu_layers=20) as m:\n        m("use_mmap=False")`,
    ],
  ])("reads %s", async (_name, paste) => {
    const expected = { context: 4096, gpuLayers: 20, mmap: true, mlock: false, doubts: [], notes: [] };
    expect(await readPaste(paste)).toMatchObject({ files: { model: "/my models/a.gguf" }, ...expected });
  });

  test("has llama-server's defaults", async () => {
    expect(await readPaste("llama-server -hf org/repo:Q8_0")).toMatchObject({
      ...{ files: { repo: "org/repo:Q8_0" }, context: undefined, gpuLayers: undefined, slots: 4, isKvUnified: true },
      ...{ fit: { leastContext: 4096, marginBytes: [GiB] }, promptCacheBytes: 8 * GiB },
    });
    expect(await readPaste("llama-server -np 2 -fa -ngl all --fit off")).toMatchObject({
      ...{ slots: 2, isKvUnified: false, flashAttention: true, gpuLayers: ALL, fit: undefined },
    });
  });

  test.each([
    ["llama-server --mlock --no-mmap", false, true],
    ["llama-server --no-mmap --mmap", true, false],
    ["llama-server --load-mode mlock", false, true],
    ["llama-server -lm mmap+mlock", true, true],
    ["llama-server -dio", false, false],
    ["LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_MLOCK=0 llama-server", false, false],
    ["LLAMA_ARG_MLOCK=1; llama-server", true, false],
    ['llama-server --mlock "$@"', null, true],
    ["Llama('a', use_mmap=False, use_mlock=args.lock)", false, null],
  ])("%s has mmap %s and mlock %s", async (paste, mmap, mlock) => {
    expect(await readPaste(paste)).toMatchObject({ mmap, mlock });
  });

  test("tells a container's options from the engine's", async () => {
    const invocation = await readPaste(
      `docker run -it --rm -m 2g --gpus '"device=1"' -v /srv/gguf:/models -e LLAMA_ARG_CTX_SIZE=64 --ulimit memlock=1048576:2097152 ghcr.io/ggml-org/llama.cpp:full-cuda --server -m /models/a.gguf`,
    );
    expect(invocation).toMatchObject({ context: 64, memoryLimitBytes: 2 * GiB, lockableBytes: MiB, names: ["-m"] });
    expect(invocation.files.model).toMatch(/^\/srv\/gguf\/+a\.gguf$/);
    expect(invocation.env.get("NVIDIA_VISIBLE_DEVICES").text).toBe("1");
    expect(await readPaste("podman run llama.cpp:server")).toMatchObject({ lockableBytes: null });
    expect(await readPaste("ulimit -l 2048\nllama-server")).toMatchObject({ lockableBytes: 2 * MiB });
  });

  test("reads a quoted command as the shell does", async () => {
    const hard = ["it's", "$(exit 1)", "`x`", "a\nb", "*", "~", "a=b", "", "\\", "é #"];
    const printed = execFileSync("sh", ["-c", shellCommand({}, ["printf", "%s\\0", ...hard])], { encoding: "utf8" });
    expect(printed.split("\0").slice(0, -1)).toEqual(hard);
    for (const alias of hard) {
      const { others } = await readPaste(shellCommand({ A: alias }, ["llama-server", "--alias", alias]));
      expect(others[0][1]).toEqual({ text: alias, isKnown: true });
    }
  });
});

describe("Python", () => {
  test("has llama-cpp-python's defaults and constants", async () => {
    expect(await readPaste("Llama('a')")).toMatchObject({ context: 512, gpuLayers: 0, fit: undefined, slots: 1 });
    const paste = `llama_cpp.Llama.from_pretrained("o/r", filename="*q8_0.gguf", n_gpu_layers=-1, tensor_split=[.5, .5],
      split_mode=llama_cpp.LLAMA_SPLIT_MODE_NONE, main_gpu=1, type_k=8, type_v=llama_cpp.GGML_TYPE_Q4_0)`;
    expect(await readPaste(paste)).toMatchObject({
      ...{ files: { repo: "o/r", repoFile: "*q8_0.gguf" }, gpuLayers: ALL, tensorSplit: [0.5, 0.5] },
      ...{ splitMode: "none", mainGpu: 1, keyType: "q8_0", valueType: "q4_0", doubts: [] },
    });
  });

  test("reads the environment that the snippet sets", async () => {
    const { env } = await readPaste(`import os\nos.environ["CUDA_VISIBLE_DEVICES"] = "1"\nLlama("a")`);
    expect(env.get("CUDA_VISIBLE_DEVICES")).toEqual({ text: "1", isKnown: true });
  });
});

test.each([
  "llama-server -c $(nproc)",
  "N=1; if [ -f x ]; then N=2; fi; llama-server -c $N",
  "N=1; [ -f x ] && N=2; llama-server -c $N",
  "N=1; for N in 2 3; do llama-server -c $N; done",
  "llama-server --jinja $EXTRA",
  "llama-server -ot exps=CPU",
  "N = 1\nif big:\n  N = 2\nLlama('a', n_ctx=N)",
  "N = 1\nN *= 2\nLlama('a', n_ctx=N)",
  "N = 1\ndef load(N):\n  return Llama('a', n_ctx=N)",
  "kw = {}\nkw.update(more)\nLlama('a', **kw)",
  "kw = {}\nkw['n_ctx'] = 9\nLlama('a', **kw)",
])("does not guess at %j", async (paste) => {
  expect((await readPaste(paste)).doubts).toHaveLength(1);
});

test.each([
  ["prose", "please use --mlock", /starts no model/],
  ["another package's class", "from other import Llama\nLlama('a')", /starts no model/],
  ["a bad value", "llama-server -c lots", /"lots" for --ctx-size, which takes a whole number/],
  ["an open quote", "llama-server -m 'a", /not valid shell, on line 1/],
  ["an open call", "x = 1\nLlama('a', n_ctx=", /not valid Python, on line 2/],
  ["a long paste", "#".repeat(40_000), /more than 32768 characters/],
  ["deep brackets", "$(".repeat(5000), /nested more than 100/],
  ["deep blocks", `${"if a; then ".repeat(500)}llama-server${"; fi".repeat(500)}`, /nested more than 100/],
  ["a long sum", `Llama('a', n_ctx=${"1+".repeat(9000)}1)`, /nested more than 100/],
  ["a doubling variable", `A=aa;${"A=$A$A;".repeat(60)}llama-server`, /more than 32768 characters/],
  ["a doubling array", `A=(a);${'A=("${A[@]}" "${A[@]}");'.repeat(60)}llama-server`, /more than 32768 characters/],
  [
    "a variable used over and over",
    `A="${"aaaaaaaaa ".repeat(1000)}";${"$A;".repeat(5000)}`,
    /more than 32768 characters/,
  ],
  ["a doubling string", `A='aa'\n${"A=A+A\n".repeat(60)}Llama(A)`, /more than 32768 characters/],
])("refuses %s", async (_name, paste, message) => {
  await expect(readPaste(paste)).rejects.toThrow(message);
});

test("any jumble is read or refused, and nothing else", async () => {
  const pieces =
    'llama-server|Llama(|docker run |-c|-ts|=|,|)|(|[|]|{|}|\'|"|$|${|$((|\\|\n| |1|a|**|f"|import |.|:|;|if |```';
  const jumble = fc.array(fc.constantFrom(...pieces.split("|")), { maxLength: 25, size: "max" });
  await fc.assert(
    fc.asyncProperty(jumble, async (parts) => {
      await readPaste(parts.join("")).catch((error) => expect(error).toBeInstanceOf(BerthError));
    }),
    { numRuns: 2000 },
  );
});
