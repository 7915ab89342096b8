import { spotOf, type Home, type Shard } from "../../api/model-placement.ts";
import { formatList } from "../../api/units.ts";
import { placementArguments } from "../../llama/arguments.ts";
import { arrange, layerRanges, offloadsLayers } from "../../planner/charges.ts";
import type { Quest } from "../../planner/choice.ts";
import { explainMisfit } from "../../planner/misfit.ts";
import { toSites } from "../../planner/sites.ts";
import { countsFor, namedOrders } from "../../planner/solver/overrides.ts";
import { unpinnedBytes } from "../../planner/tally.ts";
import { bestHome, misfitOf, questOf, witnessOf, type Evidence } from "./evidence.ts";
import { error, type Finding, type Verdict } from "./finding.ts";
import { evenSplit } from "./gpus.ts";
import { layOut } from "./layout.ts";
import type { Invocation } from "./paste/invocation.ts";
import { overflows, poolOf, poolsOf, shortBytes } from "./pools.ts";
import { selectionOn, wiringOf } from "./wiring.ts";

export interface Split extends Home {
  fits: boolean;
  shards: (ReturnType<typeof layerRanges>[number] & { roomBytes: number | null })[];
  /** Layer counts, which as `proportions` give exactly these boundaries. Layers offloaded to RAM are left out. */
  tensorSplit: number[];
  /** For llama-server. */
  env: Record<string, string>;
  arguments: string[];
}

export interface SplitPlan extends Verdict {
  contextLength: number | null;
  /** The solver's choice among all the devices. */
  best: Split | null;
  /** What the proportions, or the paste, come to. */
  given: Split | null;
  /** The solver's counts for the same devices in the same order, if there is fault with those given. */
  corrected: Split | null;
}

/** The split that the user asked for. */
interface Given {
  shares: readonly number[];
  spots: Pick<Shard, "node" | "device">[];
  home?: Home;
  context?: number;
  findings: Finding[];
  doubts: string[];
}

const UNFORCED = { devices: undefined, tensorSplit: undefined };
const NOTHING_GIVEN: Given = { shares: [], spots: [], findings: [], doubts: [] };

export function planSplit(evidence: Evidence, proportions?: number[]): SplitPlan {
  const { invocation, spec } = evidence;
  const given = invocation
    ? pastedSplit(evidence, { ...invocation, tensorSplit: proportions ?? invocation.tensorSplit })
    : placedSplit(evidence, proportions ?? spec.tensorSplit);
  // Locking has a tool of its own, and must not hide a paste's split.
  const sized = { contextLength: given.context ?? spec.contextLength, mlock: !invocation && spec.mlock };
  const quest = questOf(evidence, { ...sized, ...UNFORCED });
  const best = bestHome(quest)?.home;

  const pools = given.home ? poolsOf(evidence, given.home) : [];
  const offered = given.spots.flatMap(({ node, device }) => {
    const witness = witnessOf(evidence, node);
    return witness ? [poolOf(evidence, witness, device)] : [];
  });
  const isFaulty = shortBytes(pools) > 0 || evenSplit(given.shares, offered, undefined).length > 0;
  const inOrder = { ...sized, ...UNFORCED, devices: given.spots.map(spotOf) };
  const corrected = isFaulty && given.spots.length > 1 ? bestHome(questOf(evidence, inOrder))?.home : undefined;
  const better = corrected ?? best;
  const advice = better && `use the ${corrected ? "corrected" : "best"} split of layers: ${summarise(better)}`;
  const describe = (home: Home | undefined): Split | null => (home ? describeSplit(evidence, home) : null);
  const heads = best ? [best.head] : quest.nodes.map(({ name }) => name);
  return {
    contextLength: heads.map((node) => quest.sizingOn(node)?.context).find(Boolean) ?? null,
    best: describe(best),
    given: describe(given.home),
    corrected: describe(corrected),
    findings: [
      ...given.findings,
      ...overflows(pools, [advice]),
      ...evenSplit(given.shares, offered, advice && `Instead, ${advice}.`),
      ...(best ? [] : misfitOf(explainMisfit(quest))),
    ],
    undetermined: [...evidence.unsized, ...given.doubts],
    notes: best?.shards.length === 1 ? ["One device holds it, so it needs no split."] : [],
  };
}

const summarise = ({ shards, cpuExperts }: Home): string =>
  shards.map((shard) => `${shard.layers} on ${spotOf(shard)}`).join(", then ") +
  (cpuExperts ? `, with the experts of ${cpuExperts} in RAM` : "");

function pastedSplit(evidence: Evidence, invocation: Invocation): Given {
  const layout = layOut(evidence, invocation);
  if (!layout) return NOTHING_GIVEN;
  const { witness, gpus, findings, doubts, sized } = layout;
  const spots = gpus.map((device) => ({ node: witness.node.name, device }));
  const { home, context } = sized?.trial ?? {};
  return { shares: invocation.tensorSplit ?? [], spots, home, context, findings, doubts };
}

function placedSplit(evidence: Evidence, shares: readonly number[] | undefined): Given {
  if (!shares) return NOTHING_GIVEN;
  const quest = questOf(evidence);
  const order = orderFor(evidence, quest, shares);
  const footprint = order && quest.sizingOn(order.head)?.footprint;
  if (!order) {
    if (evidence.unsized.length > 0) return NOTHING_GIVEN;
    const spots = quest.nodes.flatMap(({ name, devices }) => devices.map(({ id }) => `${name}/${id}`));
    const cause = `There are ${shares.length} proportions, and neither its home nor any one node has that many devices. There are ${formatList(spots)}.`;
    const figures = { shares: shares.length, devices: spots.length };
    return {
      ...NOTHING_GIVEN,
      findings: [error("too_many_shares", cause, figures, "Give one value for each device.")],
    };
  }
  const spots = order.spots.map(({ node, device }) => ({ node, device }));
  const counts = countsFor(shares, footprint?.units.length ?? 0);
  const shards = spots
    .map((spot, index) => ({ ...spot, layers: counts[index] ?? 0 }))
    .filter(({ layers }) => layers > 0);
  // The head's own needs are charged with one of its shards.
  const head = shards.some(({ node }) => node === order.head) ? order.head : (shards[0]?.node ?? "");
  return { ...NOTHING_GIVEN, shares, spots, home: footprint && arrange(footprint, { head, shards }).home };
}

/** The devices that proportions stand for: those that a placement would give them, or else those of its split over nodes. */
function orderFor(
  evidence: Evidence,
  quest: Quest,
  shares: readonly number[],
): (Pick<Given, "spots"> & { head: string }) | undefined {
  const devices = quest.spec.devices?.length === shares.length ? quest.spec.devices : undefined;
  const sites = toSites(quest, (node) => quest.sizingOn(node) !== undefined, unpinnedBytes);
  const named = namedOrders({ ...quest.spec, devices, tensorSplit: [...shares] }, sites).flatMap((order) => {
    const head = order.find(({ site }) => site.mayHead)?.site.name;
    return head ? [{ head, spots: order.map(({ seat }) => ({ node: seat.node, device: seat.id })) }] : [];
  });
  const homes = evidence.homes.length > 0 ? evidence.homes : [bestHome(questOf(evidence, UNFORCED))?.home ?? []].flat();
  const home = homes.find(({ shards }) => shards.length === shares.length);
  const own = named.find(({ head }) => head === homes[0]?.head);
  return own ?? (home && { head: home.head, spots: home.shards }) ?? named[0];
}

function describeSplit(evidence: Evidence, home: Home): Split {
  const pools = poolsOf(evidence, home);
  const roomOn = (shard: Shard): number | null =>
    pools.find((pool) => spotOf(pool) === spotOf(shard))?.roomBytes ?? null;
  return {
    ...home,
    fits: shortBytes(pools) === 0,
    shards: layerRanges(home).map((shard) => ({ ...shard, roomBytes: roomOn(shard) })),
    tensorSplit: home.shards.slice(Number(offloadsLayers(home))).map(({ layers }) => layers),
    env: selectionOn(evidence, home, home.head).env,
    arguments: placementArguments(home, wiringOf(evidence, home)),
  };
}
