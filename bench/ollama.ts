import { execFile } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { startServer } from "../test/support/processes.ts";
import { ollamaProgram, programAtHand } from "../test/support/programs.ts";
import { chat, GREETING } from "./client.ts";
import { CONTEXT, modelsFor } from "./model-files.ts";

/** The prompt format of the generated files' own template, which Ollama does not read. */
const TEMPLATE = 'TEMPLATE """{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}assistant:"""\n';

const ask = async ({ url }, path, body) =>
  (await fetch(url + path, body && { method: "POST", body: JSON.stringify(body) })).json();

async function start(models, { dir, hardware, isOffline }) {
  const program = isOffline ? programAtHand("ollama") : await ollamaProgram();
  const home = join(dir, "ollama");
  mkdirSync(home, { recursive: true });
  const env = {
    HOME: home,
    OLLAMA_MODELS: join(home, "models"),
    OLLAMA_NO_CLOUD: "1",
    OLLAMA_MAX_LOADED_MODELS: "1",
    OLLAMA_CONTEXT_LENGTH: CONTEXT,
    ...(!hardware.card && { CUDA_VISIBLE_DEVICES: "-1" }),
  };
  const configure = (port) => ({ args: ["serve"], env: { ...env, OLLAMA_HOST: `127.0.0.1:${port}` } });
  const usedAtRestBytes = await hardware.card?.usedBytes();
  const server = await startServer(program, configure, "/api/version");
  const options = { cwd: home, env: { ...process.env, ...env, OLLAMA_HOST: server.url }, maxBuffer: Infinity };
  const blobs = new Map();
  try {
    const installed = (await ask(server, "/api/tags")).models.map(({ name }) => name);
    for (const { name, path, isReal } of models) {
      if (!installed.includes(`${name}:latest`)) {
        writeFileSync(join(home, "Modelfile"), `FROM ${path}\n${isReal ? "" : TEMPLATE}`);
        await promisify(execFile)(program, ["create", name], options);
      }
      blobs.set(name, /^FROM (.*)$/m.exec((await ask(server, "/api/show", { model: name })).modelfile)[1]);
    }
  } catch (error) {
    await server.stop();
    throw error;
  }
  return Object.assign(server, { fileOf: ({ name }) => blobs.get(name), usedAtRestBytes });
}

export const OLLAMA = {
  id: "ollama",
  name: "Ollama",
  start,
  async prepare(setup) {
    const [model] = await modelsFor({ shape: "tiny", count: 1 }, setup);
    const server = await start([model], setup);
    try {
      await chat(server, model.name, GREETING, 1);
      if (setup.hardware.card && !(await ask(server, "/api/ps")).models[0].size_vram)
        throw new Error("This build of Ollama does not use the GPU. Put one that does on PATH.");
    } finally {
      await server.stop();
    }
  },
};
