import { execFile } from "node:child_process";
import { linkSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { Berth } from "../test/support/berth.ts";
import { startEngine, startServer } from "../test/support/processes.ts";
import { ollamaProgram } from "../test/support/programs.ts";

// Each contender has room for one model, a context of 8,192 tokens, and otherwise its defaults.
// `start` gives `{ url, token, pid, stop }`, where `pid` is the root of the processes that may hold a model.

const CONTEXT = "8192";

/** A folder with just these models. They are hard links, so all contenders read the same cached pages. */
function folderOf(models, { dir }) {
  const folder = mkdtempSync(join(dir, "set-"));
  for (const { name, path } of models) linkSync(path, join(folder, `${name}.gguf`));
  return folder;
}

const berth = (name, flags = []) => ({
  name,
  async start(models, setup) {
    const instance = new Berth();
    await instance.start([
      "--llama-cpp",
      setup.llama,
      "--models-dir",
      folderOf(models, setup),
      "--device-memory",
      models[0].roomForOne,
      ...flags,
    ]);
    for (const model of models) await instance.settled(model.name);
    return {
      url: instance.url,
      token: instance.token,
      pid: instance.part("node-1").pid,
      stop: () => instance.dispose(),
    };
  },
});

const router = (name, flags = []) => ({
  name,
  start: (models, setup) =>
    startEngine(setup.llama, [
      "--models-dir",
      folderOf(models, setup),
      "--models-max",
      "1",
      "--ctx-size",
      CONTEXT,
      ...flags,
    ]),
});

const ollama = {
  name: "Ollama",
  async start(models, { dir }) {
    const [program, home] = [await ollamaProgram(), join(dir, "ollama")];
    mkdirSync(home, { recursive: true });
    const env = {
      HOME: home,
      OLLAMA_MODELS: join(home, "models"),
      OLLAMA_NO_CLOUD: "1",
      OLLAMA_MAX_LOADED_MODELS: "1",
      OLLAMA_CONTEXT_LENGTH: CONTEXT,
    };
    const server = await startServer(
      program,
      (port) => ({ args: ["serve"], env: { ...env, OLLAMA_HOST: `127.0.0.1:${port}` } }),
      "/api/version",
    );
    const installed = (await (await fetch(`${server.url}/api/tags`)).json()).models.map(({ name }) => name);
    for (const { name, path } of models.filter(({ name }) => !installed.includes(`${name}:latest`))) {
      // The same prompt format as the file's own template, which Ollama does not read.
      writeFileSync(
        join(home, "Modelfile"),
        `FROM ${path}\nTEMPLATE """{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}assistant:"""\n`,
      );
      await promisify(execFile)(program, ["create", name], {
        cwd: home,
        env: { ...process.env, ...env, OLLAMA_HOST: server.url },
        maxBuffer: Infinity,
      });
    }
    return server;
  },
};

export const BERTH = berth("Berth");
export const ROUTER = router("router");
export const CONTENDERS = [BERTH, ROUTER, router("router, tuned", ["--fit", "off", "--no-warmup"]), ollama];

/** llama-server with one model and nothing in front of it. */
export const BARE_ENGINE = {
  name: "engine alone",
  start: ([{ path }], { llama }) => startEngine(llama, ["--model", path, "--ctx-size", CONTEXT]),
};
