import { Command, InvalidArgumentError, Option } from "commander";
import { messageOf } from "../../api/errors.ts";
import { integer, path, repeatable, size } from "../options.ts";
import type { GivenDevice, PlanOptions } from "./options.ts";

const BAD_INPUT = 2;

function devices(text: string, earlier: GivenDevice[] = []): GivenDevice[] {
  const given = text.split(",").map((entry) => {
    const [, node, quantity] = /^(\w[\w.-]*):(.*)$/.exec(entry.trim()) ?? [];
    if (!node || !quantity) throw new InvalidArgumentError(`"${entry}" is not NODE:SIZE, such as a:24Gi.`);
    return { node, bytes: size(quantity) };
  });
  return [...earlier, ...given];
}

function backend(text: string): string {
  if (!/^[a-z]+$/i.test(text)) throw new InvalidArgumentError("It must be a name such as CUDA, Vulkan, ROCm or cpu.");
  return text;
}

const choice = (flags: string, description: string, choices: string[]): Option =>
  new Option(flags, description).choices(choices).default(choices[0]);

export const planCommand = (): Command =>
  new Command("plan")
    .description("work out whether a model fits some devices, and how to run it there, with no cluster")
    .argument("<model>", "a GGUF file, or an hf:// or https:// source, of which only the header is read")
    .requiredOption("--devices <list>", "each device's node and free memory, such as a:24Gi,a:12Gi,b:8Gi", devices)
    .option("--context <n>", "tokens of context (default: 8192, or the trained length if less)", integer(16, 2 ** 24))
    .addOption(choice("--kv-cache <type>", "the type of the KV cache", ["f16", "q8_0", "q4_0"]))
    .option("--parallel <n>", "requests at once, sharing that context", integer(1, 256), 4)
    .addOption(choice("--split <how>", "how far it may be split", ["Auto", "WithinNode", "Never"]))
    .addOption(choice("--cpu-offload <what>", "what may stay in RAM", ["Never", "Experts", "Layers"]))
    .option("--projector <model>", "its vision or audio projector, or none (default: found beside it)")
    .option("--draft <model>", "a small model for speculative decoding")
    .addOption(repeatable("--adapter <model>", "a LoRA adapter", String))
    .option("--backend <name>", "what llama.cpp calls the GPUs, or cpu (default: the build's, else CUDA)", backend)
    .option("--llama-cpp <dir>", "the folder with llama-server, whose flags, devices and dry run are then used", path)
    .option("--json", "print JSON")
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : BAD_INPUT))
    .action(async (model: string, options: PlanOptions) => {
      const [{ plan }, { formatPlan }] = await Promise.all([import("./plan.ts"), import("./text.ts")]);
      try {
        const answer = await plan(model, options);
        console.log(options.json ? JSON.stringify(answer, null, 2) : formatPlan(answer));
      } catch (error) {
        console.error(`berth: ${messageOf(error)}`);
        process.exitCode = BAD_INPUT;
      }
    });
