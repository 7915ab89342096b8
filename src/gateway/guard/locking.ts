import { formatBytes } from "../../api/units.ts";
import type { Arranged } from "../../planner/charges.ts";
import type { EngineMemory } from "../../rpc/generated/berth.ts";
import { bestHome, questOf, sizeHome, witnessOf, type Evidence, type Witness } from "./evidence.ts";
import { either, error, warning, type Finding, type Verdict } from "./finding.ts";
import { layOut } from "./layout.ts";
import type { Invocation } from "./paste/invocation.ts";
import { rejectedFlags } from "./settings.ts";

/** Null is a figure that is not known. */
type Limit = number | "unlimited" | null;

export interface NodeLocking {
  node: string;
  /** The weights in RAM, which are what mlock locks. */
  weightsInRamBytes: number | null;
  lockLimit: Limit;
  /** The least of the machine's RAM and the limit of its cgroup or container. */
  memoryLimitBytes: number;
  /** The loaded engines, as measured. */
  engines: Record<string, Limit | string[]>[];
}

export interface LockReport extends Verdict {
  mmap: boolean | null;
  mlock: boolean | null;
  nodes: NodeLocking[];
}

interface Subject {
  witness: Witness;
  arranged?: Arranged;
}

/** Below this share of its weights, an engine has lost pages. A few always come and go. */
const MOSTLY = 0.9;

export function detectLockFailure(evidence: Evidence): LockReport {
  const { invocation, spec, unsized } = evidence;
  const { mmap, mlock } = invocation ?? { mmap: true, mlock: spec.mlock ?? false };
  const layout = invocation && layOut(evidence, invocation);
  const subjects = layout ? [{ witness: layout.witness, arranged: layout.sized?.trial }] : placedSubjects(evidence);
  const report: LockReport = {
    ...{ mmap, mlock, nodes: [], notes: [] },
    findings: layout ? rejectedFlags(invocation, layout.witness) : [],
    undetermined: [...new Set([...unsized, ...(layout?.doubts ?? []), ...(invocation?.loadDoubts ?? [])])],
  };
  if (invocation && mmap === false) report.findings.push(mmapOff(invocation, subjects[0]?.arranged));

  for (const { witness, arranged } of subjects) {
    const node = describeNode(witness, arranged, invocation);
    const { engines, limits } = witness.examination;
    report.nodes.push(node);
    report.findings.push(
      ...(mlock ? overLimits(node, invocation) : []),
      ...engines.flatMap((engine) => measured(node, engine, mlock === true)),
    );
    if (!invocation && !arranged && unsized.length === 0)
      report.undetermined.push(`It has no home on ${node.node}, so what would stay in RAM there is not known.`);
    if (node.lockLimit === null && limits?.isKnown)
      report.undetermined.push(
        "The paste leaves its lock limit to a container's daemon, or to a value that it does not give.",
      );
    else if (node.lockLimit === null)
      report.undetermined.push(`${node.node} does not tell its limits or locked pages.`);
    else if (invocation && mlock && invocation.lockableBytes === undefined)
      report.notes.push(`The lock limit is that of the agent on ${node.node}. A shell there may have another.`);
    if (!invocation && engines.length === 0)
      report.notes.push(`It is not loaded on ${node.node}, so no pages were measured.`);
  }
  return report;
}

/** Its heads, or else where it would go if locking did not stand in the way. */
function placedSubjects(evidence: Evidence): Subject[] {
  const quest = questOf(evidence, { mlock: false });
  const homes = evidence.homes.length > 0 ? evidence.homes : [bestHome(quest)?.home ?? []].flat();
  if (homes.length === 0) return evidence.witnesses.map((witness) => ({ witness }));
  return [...new Map(homes.map((home) => [home.head, home])).values()].flatMap((home) => {
    const witness = witnessOf(evidence, home.head);
    return witness ? [{ witness, arranged: sizeHome(quest, home) }] : [];
  });
}

function describeNode({ node, examination }: Witness, arranged?: Arranged, invocation?: Invocation): NodeLocking {
  const { isKnown = false, lockableBytes, cgroupLimitBytes = Infinity, ramBytes = 0 } = examination.limits ?? {};
  const limitOf = (bytes: number | undefined): Limit => (isKnown ? (bytes ?? "unlimited") : null);
  const pasted = invocation?.lockableBytes;
  return {
    node: node.name,
    weightsInRamBytes: arranged?.mappedBytes ?? null,
    lockLimit: pasted === undefined ? limitOf(lockableBytes) : pasted === Infinity ? "unlimited" : pasted,
    memoryLimitBytes: Math.min(ramBytes, cgroupLimitBytes, invocation?.memoryLimitBytes ?? Infinity),
    engines: examination.engines.map((engine) => ({
      lockLimit: limitOf(engine.lockableBytes),
      lockedBytes: engine.lockedBytes ?? null,
      mappedBytes: engine.mappedBytes ?? null,
      residentBytes: engine.residentBytes ?? null,
      majorFaultsSinceLoad: engine.majorFaultsSinceLoad ?? null,
      log: engine.warnings,
    })),
  };
}

function mmapOff({ program, names, mlock }: Invocation, arranged: Arranged | undefined): Finding {
  const hasMode = names.includes("--load-mode") || names.includes("-lm");
  const flag = hasMode ? `Set --load-mode ${mlock ? "mmap+mlock" : "mmap"}.` : "Remove --no-mmap and --direct-io.";
  const copy = arranged ? `the ${formatBytes(arranged.mappedBytes)} of weights` : "the weights";
  return warning(
    "mmap_off",
    `mmap is off, so each start copies ${copy} that stay in RAM into private memory, which the system can neither share nor drop.`,
    { copiedBytes: arranged?.mappedBytes ?? null },
    program === "python" ? "Set use_mmap=True." : flag,
  );
}

function raiseLimit(neededBytes: number | null, invocation?: Invocation): string {
  // Pages are locked whole, and the file's header with them.
  const kibibytes = neededBytes === null ? "unlimited" : Math.ceil((neededBytes * 1.05) / 1024) + 16_384;
  const raise = invocation?.container
    ? "give the container --ulimit memlock=-1"
    : invocation
      ? `run ulimit -l ${kibibytes} first`
      : `give the agent and its engines CAP_IPC_LOCK or ulimit -l ${kibibytes}`;
  return either([raise, "remove mlock"]);
}

function overLimits(locking: NodeLocking, invocation: Invocation | undefined): Finding[] {
  const { node, weightsInRamBytes: neededBytes, lockLimit, memoryLimitBytes } = locking;
  const limitBytes = typeof lockLimit === "number" ? lockLimit : Infinity;
  const fix = raiseLimit(neededBytes, invocation);
  if (neededBytes === null) {
    const cause = `mlock will fail on ${node} if more than ${formatBytes(limitBytes)} of weights stay in RAM.`;
    return limitBytes < memoryLimitBytes ? [warning("mlock_limited", cause, { neededBytes, limitBytes }, fix)] : [];
  }
  const wants = `mlock would lock ${formatBytes(neededBytes)} on ${node}`;
  const findings = [];
  if (neededBytes > limitBytes) {
    const effect = invocation ? "The engine only warns, and runs unlocked." : "Berth gives it no home there.";
    const cause = `${wants}, and the limit is ${formatBytes(limitBytes)}. ${effect}`;
    findings.push(error("mlock_over_limit", cause, { neededBytes, limitBytes }, fix));
  }
  if (neededBytes > memoryLimitBytes) {
    const cause = `${wants}, where it may have ${formatBytes(memoryLimitBytes)} of RAM. Locked pages cannot be dropped, so it would be killed.`;
    const figures = { neededBytes, limitBytes: memoryLimitBytes };
    findings.push(error("mlock_over_memory", cause, figures, "Give it more memory, or remove mlock."));
  }
  return findings;
}

function measured(
  { node, weightsInRamBytes: neededBytes }: NodeLocking,
  engine: EngineMemory,
  mlock: boolean,
): Finding[] {
  const { lockedBytes, lockableBytes, mappedBytes, residentBytes, majorFaultsSinceLoad = 0, warnings } = engine;
  if (!neededBytes) return [];
  const findings = [];
  // Weights that the engine repacks are never locked, so a shortfall needs a second sign.
  const isRefused = lockedBytes === 0 || (lockableBytes ?? Infinity) < neededBytes || warnings.length > 0;
  if (mlock && isRefused && (lockedBytes ?? 0) < neededBytes) {
    const limit = lockableBytes === undefined ? "" : `, under a limit of ${formatBytes(lockableBytes)}`;
    const locked = lockedBytes === undefined ? "less than all" : formatBytes(lockedBytes);
    if (lockedBytes !== undefined || warnings.length > 0) {
      const cause = `The engine on ${node} has locked ${locked} of ${formatBytes(neededBytes)}${limit}, and runs on unlocked.`;
      const figures = { neededBytes, lockedBytes: lockedBytes ?? null, limitBytes: lockableBytes ?? null };
      findings.push(error("mlock_failed", cause, figures, raiseLimit(neededBytes)));
    }
  }
  if (mappedBytes === 0) {
    const cause = `The engine on ${node} has not mapped its file, so its ${formatBytes(neededBytes)} of weights in RAM are a private copy.`;
    const fix = "Set prewarm to Never if RAM is short, since the cached file is a second copy.";
    findings.push(warning("not_mapped", cause, { neededBytes, mappedBytes }, fix));
  } else if (
    mappedBytes &&
    residentBytes !== undefined &&
    residentBytes < MOSTLY * Math.min(mappedBytes, neededBytes)
  ) {
    const cause = `Only ${formatBytes(residentBytes)} of its ${formatBytes(neededBytes)} of weights are in RAM on ${node}, and it has waited for the disk ${majorFaultsSinceLoad} times since it loaded.`;
    const figures = { neededBytes, residentBytes, majorFaultsSinceLoad };
    const fix = either(["free RAM on that node", "lower its prewarmBudget", !mlock && "set mlock"]);
    findings.push(warning("pages_dropped", cause, figures, fix));
  }
  return findings;
}
