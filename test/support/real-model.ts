import { execFile } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { cacheDir } from "../../src/cli/up/toolbox.ts";
import { startServer } from "./processes.ts";
import { ollamaProgram } from "./programs.ts";

const REPO = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];

/** The path of a trained model in F16, which is fetched from its publisher and converted once. */
export async function realModel({ isOffline = false } = {}) {
  const path = join(cacheDir(), "SmolLM2-135M-Instruct-F16.gguf");
  if (existsSync(path)) return path;
  if (isOffline) throw new Error(`${path} is not there, and nothing is downloaded offline.`);
  mkdirSync(cacheDir(), { recursive: true });
  const dir = mkdtempSync(join(cacheDir(), "converting-"));
  try {
    for (const name of FILES) {
      const url = `https://huggingface.co/${REPO}/resolve/main/${name}`;
      const response = await fetch(url, { signal: AbortSignal.timeout(300_000) });
      if (!response.ok) throw new Error(`${url} answers ${response.status}`);
      await writeFile(join(dir, name), response.body);
    }
    renameSync(await convert(dir), path);
    return path;
  } finally {
    rmSync(dir, { recursive: true, force: true });
  }
}

/** Ollama's converter is the only one that needs no Python. */
async function convert(dir) {
  const [program, home] = [await ollamaProgram(), join(dir, ".home")];
  const env = { HOME: home, OLLAMA_MODELS: home, OLLAMA_NO_CLOUD: "1" };
  mkdirSync(home);
  await writeFile(join(dir, "Modelfile"), "FROM .\n");
  const configure = (port) => ({ args: ["serve"], env: { ...env, OLLAMA_HOST: `127.0.0.1:${port}` } });
  const server = await startServer(program, configure, "/api/version");
  const options = { cwd: dir, env: { ...process.env, ...env, OLLAMA_HOST: server.url }, maxBuffer: Infinity };
  await promisify(execFile)(program, ["create", "real"], options).finally(() => server.stop());
  const blobs = readdirSync(join(home, "blobs")).map((name) => join(home, "blobs", name));
  // The newest of the large ones: the store keeps the file that it was given, too.
  return blobs.filter((blob) => statSync(blob).size > 1e8).sort((a, b) => statSync(b).mtimeMs - statSync(a).mtimeMs)[0];
}
