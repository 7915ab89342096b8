import type { Launch } from "./engine.ts";

/** llama-server's command line. `flags` are those that the build has. */
export function llamaArguments(launch: Launch, socket: string, flags: ReadonlySet<string>): string[] {
  const { name, path, shape, settings, device } = launch;
  const ifKnown = (flag: string, ...values: string[]): string[] => (flags.has(flag) ? [flag, ...values] : []);
  return [
    ["--model", path, "--alias", name, "--host", socket],
    [
      "--device",
      device.selector?.name ?? "none",
      "--n-gpu-layers",
      String(device.selector ? shape.layers.length + 1 : 0),
    ],
    // Without a unified cache, the context would be divided among the slots.
    ["--ctx-size", String(settings.context), "--parallel", String(settings.slots), "--kv-unified"],
    ["--cache-type-k", settings.kvCache, "--cache-type-v", settings.kvCache],
    ["--ubatch-size", String(settings.microBatch), "--batch-size", String(batchSize(launch))],
    purposeArguments(launch),
    // Berth has sized the model, and fitting would read the file a second time.
    ifKnown("--fit", "off"),
    ["--no-warmup"],
    // The prompt cache would take up to 8 GiB of RAM that no ledger knows of.
    ifKnown("--cache-ram", "0"),
    ifKnown("--no-webui"),
    // Priming waits for a line that is logged only at this level.
    ["--verbosity", "4"],
    // Last, so that a flag without its value cannot swallow one of the above.
    launch.args,
  ].flat();
}

const batchSize = ({ shape, settings }: Launch): number => (shape.kind === "Chat" ? 4 : 1) * settings.microBatch;

function purposeArguments({ shape }: Launch): string[] {
  switch (shape.kind) {
    case "Chat":
      return [];
    case "Rerank":
      return ["--reranking"];
    case "Embedding":
      // The OpenAI route needs one vector for each input.
      return ["--embeddings", ...(shape.pooling === "none" ? ["--pooling", "mean"] : [])];
  }
}
