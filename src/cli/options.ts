import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { InvalidArgumentError, Option, type Command } from "commander";
import { ADDRESS, ADDRESS_HINT } from "../api/address.ts";
import { messageOf } from "../api/errors.ts";
import { DURATION, parseDuration, parseQuantity } from "../api/units.ts";

export const BERTH_NAMESPACE = "berth-system";
const MAX_DURATION_MS = 24 * 3_600_000;

/** Makes commander report a parser's message beside the flag's name. */
const parser =
  <T>(parse: (text: string) => T) =>
  (text: string): T => {
    try {
      return parse(text);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  };

function within(value: number, least: number, most: number, range: string): number {
  if (!(Number.isInteger(value) && value >= least && value <= most)) throw new Error(`It must be ${range}.`);
  return value;
}

export const integer = (least: number, most: number): ((text: string) => number) =>
  parser((text) =>
    within(/^\d+$/.test(text) ? Number(text) : NaN, least, most, `a whole number from ${least} to ${most}`),
  );

export const port = integer(1, 65_535);
export const size = parser((text) =>
  within(parseQuantity(text), 2 ** 20, Infinity, "at least 1Mi, with a unit, such as 8Gi"),
);
export const path = (text: string): string => resolve(text);

const duration = parser((text) => within(parseDuration(text), 1, MAX_DURATION_MS, "from 1ms to 24h"));
/** A duration that may also be in days. */
export const lifetime = parser((text) => {
  const days = /^(\d+)d$/.exec(text)?.[1];
  if (!days && !DURATION.test(text)) throw new Error("It must be a duration such as 30m, 12h or 90d.");
  const milliseconds = days ? Number(days) * MAX_DURATION_MS : parseDuration(text);
  return within(milliseconds, 1000, 3650 * MAX_DURATION_MS, "from 1s to 3650d");
});

const matching = (pattern: RegExp, hint: string): ((text: string) => string) =>
  parser((text) => {
    if (!pattern.test(text)) throw new Error(`It must be ${hint}.`);
    return text;
  });
export const shortName = matching(
  /^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$/,
  "up to 63 lower-case letters, digits, - and .",
);
export const agentAddress = matching(ADDRESS, ADDRESS_HINT);

const hostPattern = matching(/^(\*|(\*\.)?[\w.-]+(:\d+)?)$/, "a host such as models.example.com, *.example.com or *");

export const durationOption = (flag: string, description: string, standard: string): Option =>
  new Option(`${flag} <duration>`, description).argParser(duration).default(parseDuration(standard), standard);

export const lifetimeOption = (flag: string, description: string, standard: string): Option =>
  new Option(`${flag} <duration>`, description).argParser(lifetime).default(lifetime(standard), standard);

export const repeatable = (flags: string, description: string, parse: (text: string) => string): Option =>
  new Option(flags, `${description} (repeatable)`).argParser((text, all: string[] | undefined) => [
    ...(all ?? []),
    parse(text),
  ]);

export function withOptions(command: Command, options: Option[]): Command {
  for (const option of options) command.addOption(option);
  return command;
}

export const kubeconfig = (): Option =>
  new Option("--kubeconfig <file>", "by default $KUBECONFIG, ~/.kube/config, or the pod's service account");

export const berthNamespace = (): Option =>
  new Option("--namespace <name>", "Berth's own namespace").default(BERTH_NAMESPACE);

export const stateDir = (name: string, description: string): Option =>
  new Option("--state-dir <dir>", description)
    .argParser(path)
    .default(join(process.env.XDG_STATE_HOME || join(homedir(), ".local", "state"), name));

export const logLevel = (): Option =>
  new Option("--log-level <level>", "the least severity to log")
    .choices(["debug", "info", "warn", "error"])
    .default("info");

/** The agent's flags that `berth up` also takes. */
export interface AgentTuning {
  modelsDir?: string[];
  allowHost?: string[];
  maxWait: number;
  drainTimeout: number;
  loadTimeout: number;
  queueTimeout: number;
  stallTimeout: number;
  maxQueued: number;
  maxPrimed: number;
  prime: "cpu" | "all";
  hostMemory?: number;
  tensorCache: number;
  downloadCache?: number;
  conversationCache: number;
  conversationLifetime: number;
}

export const agentTuning = (): Option[] => [
  repeatable("--models-dir <dir>", "a folder of GGUF files that file:// sources may name", path),
  repeatable("--allow-host <host>", "a host to download from besides Hugging Face, such as *.example.com", hostPattern),
  durationOption("--max-wait", "how long a busy model keeps its turn while another waits", "5s"),
  durationOption("--drain-timeout", "how long answers may go on once their model must make way", "5m"),
  durationOption("--load-timeout", "how long an engine may take to load", "5m"),
  durationOption("--queue-timeout", "how long a request may wait for its model", "10m"),
  durationOption("--stall-timeout", "how long an answer may go without a byte from its engine or to its client", "30m"),
  new Option("--max-queued <n>", "requests that may wait on each node").argParser(integer(1, 100_000)).default(1024),
  new Option("--max-primed <n>", "engines started ahead of need on each node; 0 turns priming off")
    .argParser(integer(0, 64))
    .default(3),
  new Option("--prime <devices>", "where engines are primed; run `npm run test:gpu` on a card before you choose all")
    .choices(["cpu", "all"])
    .default("cpu"),
  new Option(
    "--host-memory <size>",
    "the RAM that models on GPUs may take besides (default: all but a reserve)",
  ).argParser(size),
  new Option("--tensor-cache <size>", "disk for the tensors that splits have sent to each node")
    .argParser(size)
    .default(size("64Gi"), "64Gi"),
  new Option("--download-cache <size>", "disk for each node's downloads; those of no placement make way").argParser(
    size,
  ),
  new Option("--conversation-cache <size>", "disk for the conversations of unloaded models on each node; 0 keeps none")
    .argParser((text) => (text === "0" ? 0 : size(text)))
    .default(size("8Gi"), "8Gi"),
  durationOption("--conversation-lifetime", "how long a conversation stays on disk after it was last used", "24h"),
];

/** The gateway's flags that `berth up` also takes. */
export interface GatewayTuning {
  keepAlive: number;
  allowOrigin?: string[];
  maxConnections: number;
  maxBodyMemory: number;
}

export const gatewayTuning = (): Option[] => [
  durationOption("--keep-alive", "the longest silence in a streamed answer before a comment is sent", "10s"),
  repeatable(
    "--allow-origin <origin>",
    "a browser origin that may call the gateway, besides loopback",
    parser((text) => new URL(text).origin),
  ),
  new Option("--max-connections <n>", "connections that the gateway keeps open")
    .argParser(integer(1, 1_000_000))
    .default(4096),
  new Option("--max-body-memory <size>", "the bodies of all requests in progress")
    .argParser(size)
    .default(size("1Gi"), "1Gi"),
];

/** The command line that gives a child the same values. */
export function forward(options: readonly Option[], values: object): string[] {
  return options.flatMap((option) => {
    const value = (values as Record<string, string | number | string[] | undefined>)[option.attributeName()];
    const unit = option.flags.endsWith("<duration>") ? "ms" : "";
    return [value ?? []].flat().map((item) => `${option.long ?? ""}=${item}${unit}`);
  });
}
