import { splitArguments } from "../../api/engine-args.ts";
import { NO_PROJECTOR, nodesOf, type Home, type PlacementSpec } from "../../api/model-placement.ts";
import { parseSource } from "../../api/source.ts";
import { formatList } from "../../api/units.ts";
import { runSettings } from "../../gguf/sizing.ts";
import {
  devicesOn,
  llamaArguments,
  ownArguments,
  projectorEnvironment,
  workerArguments,
  workerNodes,
} from "../../llama/arguments.ts";
import { shellCommand } from "../../llama/command.ts";
import { offloadsLayers } from "../../planner/charges.ts";
import { explainMisfit } from "../../planner/misfit.ts";
import {
  anatomyOf,
  bestHome,
  misfitOf,
  questOf,
  sizeHome,
  witnessOf,
  type Evidence,
  type Witness,
} from "./evidence.ts";
import { warning, type Finding, type Verdict } from "./finding.ts";
import { brief, type Invocation } from "./paste/invocation.ts";
import { poolsOf, shortBytes } from "./pools.ts";
import { selectionOn, wiringOf, workerAddress } from "./wiring.ts";

export interface LaunchCommands extends Verdict {
  /** Where to run `command`. */
  node: string | null;
  command: string | null;
  /** To be started first. */
  workers: { node: string; command: string }[];
}

const NO_COMMAND = { node: null, command: null, workers: [], findings: [], notes: [] };

/** These size the model too, and the command has its own values for them. */
const SUPERSEDED =
  /^(-b|--batch-size|-ctxcp|--(ctx|swa)-checkpoints|-ngld|-devd|-ct[kv]d|--(device|(n-)?gpu-layers|cache-type-[kv])-draft|--mmproj-device)$/;

export function synthesiseLaunch(evidence: Evidence): LaunchCommands {
  const { spec, home, findings } = chooseRecipe(evidence);
  const head = home && witnessOf(evidence, home.head);
  const shape = head && anatomyOf(head)?.model;
  if (!head || !shape) return { ...NO_COMMAND, findings, undetermined: evidence.unsized };

  const { paths, program, libraryPath } = head.examination;
  const source = paths ? ["--model", paths.model] : hubArguments(spec);
  if (!source) return { ...NO_COMMAND, undetermined: [`Its files are not on ${home.head} yet. Load it once first.`] };
  const wiring = wiringOf(evidence, home);
  const recipe = { paths: paths ?? { model: "", adapters: [] }, shape, home, mlock: spec.mlock };
  const [, , ...sizing] = llamaArguments({ ...recipe, settings: runSettings(shape, spec) }, wiring);
  const own = evidence.invocation ? pastedArguments(evidence.invocation, head) : placedArguments(evidence, head);
  const env = {
    LD_LIBRARY_PATH: libraryPath,
    ...selectionOn(evidence, home, home.head).env,
    ...projectorEnvironment({ paths, home }, wiring),
  };
  const workers = workerNodes(home).map((node) => ({ node, command: workerCommand(evidence, home, node) }));
  const isShared = nodesOf(home).some((node) =>
    witnessOf(evidence, node)?.examination.devices.some((use) => use.claimedBytes > 0),
  );
  return {
    node: home.head,
    command: shellCommand(env, [program, ...source, ...sizing, ...own.args]),
    workers,
    findings: [...findings, ...(workers.length > 0 ? [openWorkers(workers.length)] : [])],
    undetermined: [],
    notes: [
      ...own.notes,
      ...(home.cpuExperts || offloadsLayers(home)
        ? ["The GPUs are too small for all of it, so part stays in RAM."]
        : []),
      ...(isShared ? ["Berth has models loaded there, and will not make way for this. Call unload_model first."] : []),
    ],
  };
}

/** Its present home if that has room, or else the best. */
function chooseRecipe(evidence: Evidence): { spec: PlacementSpec; home?: Home; findings: Finding[] } {
  const trained = evidence.witnesses.map(anatomyOf).find(Boolean)?.model.trainedContext;
  const spec = { ...evidence.spec, ...(evidence.invocation?.context === 0 && { contextLength: trained }) };
  const quest = questOf(evidence, spec);
  const present = evidence.homes
    .filter((home) => nodesOf(home).every((node) => witnessOf(evidence, node)))
    .flatMap((home) => sizeHome(quest, home)?.home ?? [])
    .find((home) => shortBytes(poolsOf(evidence, home)) === 0);
  const home = present ?? bestHome(quest)?.home;
  if (home) return { spec, home, findings: [] };

  const unlocked = spec.mlock ? bestHome(questOf(evidence, { ...spec, mlock: false })) : undefined;
  if (!unlocked) return { spec, findings: misfitOf(explainMisfit(quest)) };
  const limitBytes = witnessOf(evidence, unlocked.home.head)?.node.ram?.lockableBytes ?? null;
  const finding = warning(
    "mlock_left_out",
    `The command does not lock, because the limit on ${unlocked.home.head} is too low.`,
    { neededBytes: unlocked.mappedBytes, limitBytes },
    "Raise the limit as detect_mmap_lock_failure shows.",
  );
  return { spec: { ...spec, mlock: false }, home: unlocked.home, findings: [finding] };
}

/** llama-server can fetch a model and its projector by itself. */
function hubArguments({ source, projector, draft, adapters = [] }: PlacementSpec): string[] | undefined {
  const parsed = parseSource(source);
  const hasOthers = draft !== undefined || adapters.length > 0 || (projector ?? NO_PROJECTOR) !== NO_PROJECTOR;
  if (parsed.scheme !== "hf" || hasOthers) return undefined;
  return [
    ...["--hf-repo", parsed.quantization ? `${parsed.repo}:${parsed.quantization}` : parsed.repo],
    ...(parsed.file ? ["--hf-file", parsed.file] : []),
    ...(projector ? ["--no-mmproj"] : []),
  ];
}

interface OwnArguments {
  args: string[];
  notes: string[];
}

const placedArguments = ({ name = "", spec }: Evidence, { examination }: Witness): OwnArguments => ({
  args: ["--alias", name, ...ownArguments(splitArguments(spec.args), new Set(examination.flags))],
  notes: [],
});

/** The paste's flags that do not bear on memory are kept, if this build has them. */
function pastedArguments({ others, context, doubts }: Invocation, { examination }: Witness): OwnArguments {
  const wanted = others.filter(([flag]) => !SUPERSEDED.test(flag?.text ?? ""));
  const kept = wanted.filter(
    (words) => examination.flags.includes(words[0]?.text ?? "") && words.every(({ isKnown }) => isKnown),
  );
  const dropped = wanted.filter((words) => !kept.includes(words)).map(([flag]) => brief(flag?.text ?? ""));
  return {
    args: kept.flat().map(({ text }) => text),
    notes: [
      ...(dropped.length > 0
        ? [`Left out, as unknown to this llama-server or without a known value: ${formatList(dropped)}.`]
        : []),
      ...(context === undefined ? ["The paste gives no context, so the command has Berth's default."] : []),
      ...doubts.map((doubt) => `${doubt} The command does without it.`),
    ],
  };
}

function workerCommand(evidence: Evidence, home: Home, node: string): string {
  const { workerProgram = "ggml-rpc-server", libraryPath } = witnessOf(evidence, node)?.examination ?? {};
  const [{ nameOf, env }, { bind, port }] = [selectionOn(evidence, home, node), workerAddress(evidence, home, node)];
  const args = workerArguments(devicesOn(home, node).map(nameOf), bind, port);
  return shellCommand({ LD_LIBRARY_PATH: libraryPath, ...env }, [workerProgram, ...args]);
}

const openWorkers = (workers: number): Finding =>
  warning(
    "rpc_unauthenticated",
    "llama.cpp's RPC has no authentication or encryption, so whoever reaches a worker's port can take over that process.",
    { workers },
    "Let only the head reach those ports, or let Berth run the split, which it does over mutual TLS.",
  );
