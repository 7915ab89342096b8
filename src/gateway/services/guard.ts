import { hostOf } from "../../api/address.ts";
import { orderBy } from "../../api/collections.ts";
import { findCondition } from "../../api/conditions.ts";
import { BerthError } from "../../api/errors.ts";
import { GPU_NODES, type GpuNode } from "../../api/gpu-node.ts";
import {
  homesOf,
  MAX_SHARDS,
  MODEL_PLACEMENTS,
  needsLocalFiles,
  nodesOf,
  type Scope,
} from "../../api/model-placement.ts";
import type { Home, ModelPlacement, PlacementSpec } from "../../api/model-placement.ts";
import { localPathOf } from "../../api/source.ts";
import { formatList, sum } from "../../api/units.ts";
import type { Resources } from "../../kube/resources.ts";
import { accepts, toPlanNode } from "../../planner/fleet.ts";
import { Tally } from "../../planner/tally.ts";
import type { Examination } from "../../rpc/generated/berth.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Rights } from "../auth/rights.ts";
import type { Evidence, Witness } from "../guard/evidence.ts";
import type { Verdict } from "../guard/finding.ts";
import type { Invocation } from "../guard/paste/invocation.ts";
import { readPaste } from "../guard/paste/read.ts";
import { locate, specFor, type Located } from "../guard/sources.ts";
import type { Agents } from "./agents.ts";
import type { Directory } from "./directory.ts";

export interface GuardQuestion extends Scope {
  model?: string;
  code?: string;
}

/** The model that a question is about. */
interface Subject extends Pick<Evidence, "name" | "invocation" | "spec" | "homes"> {
  uid: string;
  /** Its spec on a node, where a paste's files have to be found first. */
  specOn(node: string): Promise<{ spec?: PlacementSpec; problem?: string; notes: string[] }>;
}

type Answer = Awaited<ReturnType<Subject["specOn"]>> & { node: GpuNode; examination: Examination };

/** Enough for the widest split. */
const MOST_NODES = MAX_SHARDS;

const nameOf = ({ metadata }: GpuNode): string => metadata.name;

/** Gathers what the guard tools decide from. It loads and downloads nothing. */
export class GuardService {
  constructor(
    private readonly resources: Resources,
    private readonly directory: Directory,
    private readonly rights: Rights,
    private readonly agents: Agents,
  ) {}

  async judge<T extends Verdict>(
    caller: Caller,
    question: GuardQuestion,
    decide: (evidence: Evidence) => T,
  ): Promise<T & { unreachable: string[] }> {
    const visible = await this.visibleNodes(caller);
    const subject = await this.subjectOf(caller, question);
    const { asked, candidates, homes, notes } = chooseNodes(visible, subject, question);
    const answers = (await Promise.all(asked.map((node) => this.ask(node, subject).catch(() => [])))).flat();
    const spec = answers.find((answer) => answer.spec)?.spec ?? subject.spec;
    // A download is the same everywhere, so one node reads its header for all.
    const common = needsLocalFiles(spec) ? undefined : await this.sizeOnce(answers, spec, subject);
    const witnesses = answers.map((answer) => ({
      ...toWitness(answer),
      sizing: answer.examination.sizing ?? common?.sizing,
      isCandidate: candidates.includes(answer.node),
    }));
    const problems = answers.flatMap(({ problem, examination }) => problem ?? examination.problem?.message ?? []);
    const reasons = [...new Set([...problems, ...[common?.problem?.message ?? []].flat()])].slice(0, 3);
    const isSized = witnesses.some(({ sizing, isCandidate }) => sizing && (isCandidate || homes.length > 0));
    const unsized = isSized ? [] : reasons.length > 0 ? reasons : ["No node that could size the model answered."];

    const { name, invocation, uid } = subject;
    const tally = this.tallyOf(witnesses, uid);
    const verdict = decide({ name, invocation, spec, homes, witnesses, tally, device: question.device, unsized });
    const matches = [...new Set(answers.flatMap((answer) => answer.notes))].slice(0, 4);
    return {
      ...verdict,
      findings: verdict.findings.toSorted(orderBy(({ severity }) => severity)),
      notes: [...(invocation?.notes ?? []), ...matches, ...verdict.notes, ...notes],
      unreachable: asked.filter((node) => !answers.some((answer) => answer.node === node)).map(nameOf),
    };
  }

  private async subjectOf(caller: Caller, { model, code }: GuardQuestion): Promise<Subject> {
    if (code !== undefined && model === undefined) return this.pastedSubject(caller, await readPaste(code));
    if (code !== undefined || model === undefined)
      throw new BerthError("invalid_request", "Give either `model` or `code_content`.");
    const placement = await this.directory.find(caller, model);
    const { spec, metadata } = placement;
    await this.rights.require(caller, "get", MODEL_PLACEMENTS, metadata);
    const specOn: Subject["specOn"] = () => Promise.resolve({ spec, notes: [] });
    return { name: metadata.name, uid: metadata.uid, spec, homes: homesOf(placement), specOn };
  }

  private async pastedSubject(caller: Caller, invocation: Invocation): Promise<Subject> {
    // As in list_models, a file does not exist for a caller that may see none of its placements.
    const pathsOf = (placements: ModelPlacement[]): unknown[] => placements.map(({ spec }) => localPathOf(spec.source));
    const placed = new Set(pathsOf(this.resources.placements.list()));
    const visible = new Set(pathsOf(await this.directory.list(caller)));
    const locateOn = async (node: string): Promise<Located> => {
      const paths = (await this.agents.files(node)).map(({ path }) => path);
      return locate(
        invocation,
        paths.filter((path) => visible.has(path) || !placed.has(path)),
      );
    };
    const specOn: Subject["specOn"] = async (node) => {
      const found = await locateOn(node);
      return "problem" in found ? { ...found, notes: [] } : { ...found, spec: specFor(invocation, found.sources) };
    };
    return { invocation, uid: "", spec: specFor(invocation), homes: [], specOn };
  }

  private async visibleNodes(caller: Caller): Promise<GpuNode[]> {
    const nodes = await this.rights.filter(caller, ["get"], GPU_NODES, this.resources.nodes.list());
    if (nodes.length > 0) return nodes;
    await this.rights.require(caller, "get", GPU_NODES);
    throw new BerthError("not_found", "There is no GpuNode yet. Start an agent.");
  }

  private async ask(node: GpuNode, subject: Subject): Promise<Answer[]> {
    // An examination may rightly take long, so a quicker call finds the agents that are silent.
    const [found] = await Promise.all([subject.specOn(nameOf(node)), this.agents.status(nameOf(node))]);
    const spec = found.spec && needsLocalFiles(found.spec) ? found.spec : undefined;
    return [{ ...found, node, examination: await this.agents.examine(nameOf(node), spec, subject.uid) }];
  }

  private async sizeOnce(
    answers: readonly Answer[],
    spec: PlacementSpec,
    { uid, homes: [home] }: Subject,
  ): Promise<Examination | undefined> {
    const known = answers.find(({ examination }) => examination.sizing);
    if (known || !answers[0]) return known?.examination;
    // Its head has the files, and so needs neither the network nor a token.
    const asked = home
      ? this.agents.examine(home.head, undefined, uid)
      : this.agents.examine(nameOf(answers[0].node), spec);
    return asked.catch(() => undefined);
  }

  private tallyOf(witnesses: readonly Witness[], uid: string): Tally {
    const tally = new Tally(witnesses.map(({ node }) => node));
    const pinned = this.resources.placements
      .list()
      .filter(({ spec, metadata }) => spec.residency === "Pinned" && metadata.uid !== uid);
    for (const home of pinned.flatMap(homesOf)) tally.add(home, true, true);
    return tally;
  }
}

/** The nodes of its homes, and then the largest that could take it. */
function chooseNodes(
  visible: readonly GpuNode[],
  subject: Subject,
  scope: Scope,
): { asked: GpuNode[]; candidates: GpuNode[]; homes: Home[]; notes: string[] } {
  const devicesOf = ({ status }: GpuNode): NonNullable<GpuNode["status"]>["devices"] => status?.devices ?? [];
  const isWithin = (node: string, device: string): boolean =>
    (scope.node ?? node) === node && (scope.device ?? device) === device;
  const inScope = visible.filter((node) => devicesOf(node).some(({ id }) => isWithin(nameOf(node), id)));
  if (inScope.length === 0) {
    const spots = visible.flatMap((node) => devicesOf(node).map(({ id }) => `${nameOf(node)}/${id}`));
    const wanted = [scope.node, scope.device].filter(Boolean).join("/") || "any node";
    throw new BerthError("not_found", `No device is known for ${wanted}. There are: ${formatList(spots) || "none"}.`);
  }

  const relevant = subject.homes.filter(({ shards }) => shards.some(({ node, device }) => isWithin(node, device)));
  const housing = new Set<string>();
  const homes = relevant.filter((home) => {
    if (new Set([...housing, ...nodesOf(home)]).size > MOST_NODES) return false;
    for (const node of nodesOf(home)) housing.add(node);
    return true;
  });
  const candidates = inScope.filter(
    (node) =>
      scope.node !== undefined || housing.has(nameOf(node)) || accepts(toPlanNode(node, "Connected"), subject.spec),
  );
  const wanted = visible
    .filter((node) => housing.has(nameOf(node)) || candidates.includes(node))
    .sort(
      orderBy(
        (node) => !housing.has(nameOf(node)),
        (node) => findCondition(node, "Ready")?.status !== "True",
        (node) => -sum(devicesOf(node), ({ allocatableBytes }) => allocatableBytes),
      ),
    );
  const notes = [
    wanted.length > MOST_NODES && `${MOST_NODES} of ${wanted.length} nodes were examined. Give \`node\` for another.`,
    wanted.length === 0 && "Every GpuNode is cordoned or lacks the labels of nodeSelector. Give `node` to examine one.",
  ];
  return { asked: wanted.slice(0, MOST_NODES), candidates, homes, notes: notes.filter((note) => note !== false) };
}

function toWitness({ node, examination }: Answer): Omit<Witness, "isCandidate"> {
  const { devices = [], ram, endpoints } = node.status ?? {};
  const lessOutside = <T extends { id: string; allocatableBytes: number }>(pool: T): T => {
    const outsideBytes = examination.devices.find(({ id }) => id === pool.id)?.outsideBytes ?? 0;
    return { ...pool, allocatableBytes: Math.max(0, pool.allocatableBytes - outsideBytes) };
  };
  const hardware = { ...node.status, devices: devices.map(lessOutside), ram: ram && lessOutside(ram) };
  const host = endpoints ? hostOf(endpoints.control) : nameOf(node);
  return { node: toPlanNode(node, "Connected", hardware), devices, host, examination };
}
