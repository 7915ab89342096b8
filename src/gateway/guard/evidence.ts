import type { NodeDevice } from "../../api/gpu-node.ts";
import type { Home, PlacementSpec } from "../../api/model-placement.ts";
import type { Anatomy } from "../../gguf/extras.ts";
import { arrange, refit, type Arranged, type Arrangement } from "../../planner/charges.ts";
import { chooseHome, type Quest } from "../../planner/choice.ts";
import type { PlanNode } from "../../planner/fleet.ts";
import type { Misfit } from "../../planner/misfit.ts";
import type { Tally } from "../../planner/tally.ts";
import type { Examination, Sizing } from "../../rpc/generated/berth.ts";
import { sizingFrom } from "../../rpc/sizing.ts";
import { either, error, type Finding } from "./finding.ts";
import type { Invocation } from "./paste/invocation.ts";

/** A node that answered. */
export interface Witness {
  /** What other programs hold has been taken off its allocatable memory. */
  node: PlanNode;
  /** As its status has them. */
  devices: NodeDevice[];
  /** Where other nodes reach it. */
  host: string;
  examination: Examination;
  /** Absent if it could not get the model's files. */
  sizing?: Sizing;
  /** Whether the model may get a new home there. The others only have shards of its present homes. */
  isCandidate: boolean;
}

/** All that the guard tools decide from. */
export interface Evidence {
  /** Absent for a paste. */
  name?: string;
  invocation?: Invocation;
  /** For a paste, the placement that would be nearest to it. */
  spec: PlacementSpec;
  homes: Home[];
  witnesses: Witness[];
  /** Has the other pinned models. */
  tally: Tally;
  /** The only one that a new home may use. */
  device?: string;
  /** Why no node could size the model. */
  unsized: string[];
}

export const witnessOf = ({ witnesses }: Evidence, name: string): Witness | undefined =>
  witnesses.find(({ node }) => node.name === name);

export function anatomyOf({ sizing }: Witness): Anatomy | undefined {
  const anatomy = sizing?.anatomy;
  return anatomy?.model && { ...anatomy, model: anatomy.model };
}

/** The planner's question, about the memory that is there now. */
export function questOf(evidence: Evidence, change: Partial<PlacementSpec> = {}): Quest {
  const { witnesses, tally, device } = evidence;
  const spec = { ...evidence.spec, ...change };
  const sizings = new Map(witnesses.map(({ node, sizing }) => [node.name, sizingFrom(sizing, spec)]));
  return {
    spec,
    nodes: witnesses
      .filter(({ isCandidate }) => isCandidate)
      .map(({ node }) => ({ ...node, devices: node.devices.filter(({ id }) => (device ?? id) === id) })),
    tally,
    taken: [],
    sizingOn: (node) => sizings.get(node),
    hasFilesOn: (node) => witnessOf(evidence, node)?.examination.paths !== undefined,
  };
}

/** Undefined if its head could not size the model. */
export function sizeHome(quest: Quest, home: Arrangement | undefined): Arranged | undefined {
  const footprint = home && quest.sizingOn(home.head)?.footprint;
  const fitted = footprint && refit(home, footprint.units.length);
  return fitted && arrange(footprint, fitted);
}

export const bestHome = (quest: Quest): Arranged | undefined => sizeHome(quest, chooseHome(quest)?.home);

/** The planner's own account of why there is no home. */
export function misfitOf(misfit: Misfit | undefined): Finding[] {
  if (!misfit) return [];
  const { neededBytes, availableBytes, fixes, message } = misfit;
  const [cause = message] = message.split(" To make it fit:");
  const fix = either([...fixes, "choose a smaller quantisation"]);
  return [error("does_not_fit", cause, { neededBytes, availableBytes }, fix)];
}
