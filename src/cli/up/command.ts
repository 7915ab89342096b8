import { Command } from "commander";
import { stopSignal } from "../lifetime.ts";
import { agentTuning, gatewayTuning, integer, logLevel, path, size, stateDir, withOptions } from "../options.ts";
import type { UpOptions } from "./options.ts";

export function upCommand(): Command {
  const command = new Command("up")
    .description("run all of Berth on this machine, on loopback, until Ctrl-C")
    .addOption(stateDir("berth", "where resources, downloads and logs are kept"))
    .option("--port <port>", "the gateway's port; 0 takes a free one", integer(0, 65_535), 8420)
    .option("--nodes <n>", "how many agents to run", integer(1, 32), 1)
    .option("--device-memory <size>", "give each node one CPU-backed device of this size, such as 8Gi", size)
    .option("--llama-cpp <dir>", "the folder with llama-server (default: PATH, else installed once)", path);
  return withOptions(command, [...agentTuning(), ...gatewayTuning(), logLevel()]).action(async (options: UpOptions) => {
    const signal = stopSignal();
    const { up } = await import("./up.ts");
    await up(options, signal);
  });
}
