import { status } from "@grpc/grpc-js";
import { BerthError, codeOf } from "../../api/errors.ts";
import { GPU_NODES, type GpuNode } from "../../api/gpu-node.ts";
import { homesOf, isWithin, MODEL_PLACEMENTS, type ModelPlacement, type Scope } from "../../api/model-placement.ts";
import { formatList } from "../../api/units.ts";
import type { Resources } from "../../kube/resources.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Rights } from "../auth/rights.ts";
import type { Directory } from "./directory.ts";

export interface InSight {
  nodes: GpuNode[];
  placements: ModelPlacement[];
  /** Those nodes, and the heads of those placements. */
  asked: string[];
}

/** What a caller may see of the cluster. */
export class Sight {
  constructor(
    private readonly resources: Resources,
    private readonly directory: Directory,
    private readonly rights: Rights,
  ) {}

  async of(caller: Caller, scope: Scope): Promise<InSight> {
    const isNarrowed = scope.node !== undefined || scope.device !== undefined;
    const visibleNodes = await this.rights.filter(caller, ["get"], GPU_NODES, this.resources.nodes.list());
    const nodes = visibleNodes.filter(({ metadata }) => (scope.node ?? metadata.name) === metadata.name);
    const placements = (await this.directory.list(caller)).filter(
      (placement) => !isNarrowed || homesOf(placement).some((home) => isWithin(home, scope)),
    );
    if (scope.node !== undefined && nodes.length + placements.length === 0) {
      throw new BerthError(
        "not_found",
        `There is no node "${scope.node}". There are: ${formatList(visibleNodes.map(({ metadata }) => metadata.name))}.`,
      );
    }
    const heads = placements.flatMap(homesOf).map(({ head }) => head);
    const asked = [...new Set([...nodes.map(({ metadata }) => metadata.name), ...heads])].filter(
      (node) => (scope.node ?? node) === node,
    );
    return { nodes, placements, asked };
  }

  /** Not to be shown: a caller may not know of them all. */
  everyNode(): string[] {
    return this.resources.nodes.list().map(({ metadata }) => metadata.name);
  }

  seesEveryModel(caller: Caller): Promise<boolean> {
    return this.rights.allows(caller, "list", MODEL_PLACEMENTS, {});
  }
}

/** Asks the nodes at once, and keeps their order. One that fails is named, and does not fail the rest. */
export async function askEach<T>(
  nodes: readonly string[],
  ask: (node: string) => Promise<T>,
): Promise<{ answers: Map<string, T>; unreachable: string[]; outdated: string[] }> {
  const outcomes = await Promise.allSettled(nodes.map(async (node) => [node, await ask(node)] as const));
  const answers = new Map(outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value] : [])));
  const outdated = nodes.filter((_node, index) => {
    const outcome = outcomes[index];
    return outcome?.status === "rejected" && codeOf(outcome.reason) === status.UNIMPLEMENTED;
  });
  return { answers, unreachable: nodes.filter((node) => !answers.has(node) && !outdated.includes(node)), outdated };
}
