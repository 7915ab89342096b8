import { z } from "zod";
import { orderBy } from "../../api/collections.ts";
import type { Scope } from "../../api/model-placement.ts";
import { nameAsSeenBy } from "../../api/names.ts";
import { keyOf } from "../../api/resource.ts";
import type { Swap } from "../../rpc/generated/history.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Agents } from "./agents.ts";
import type { Directory } from "./directory.ts";
import { askEach, type Sight } from "./sight.ts";
import { outdatedSchema, unreachableSchema } from "./views.ts";

const phasesSchema = z.object({
  queue: z.number(),
  drain: z.number(),
  save: z.number(),
  release: z.number(),
  load: z.number(),
  restore: z.number(),
  total: z.number(),
});

export const switchHistorySchema = z.object({
  swaps: z
    .array(
      z.object({
        at: z.string(),
        model: z.string(),
        node: z.string(),
        device: z.string(),
        cause: z.enum(["Request", "Task", "Benchmark", "Pinned"]),
        evicted: z.array(z.string()),
        milliseconds: phasesSchema.optional().describe("The phases follow one another, and add up to the total."),
        primed: z.boolean(),
        ramHit: z.boolean().nullable().describe("Null where the node's system or file system does not count reads."),
        bytesFromDisk: z.number().nullable(),
        restoredTokens: z.number(),
        reusedTokens: z.number(),
        tokensPerSecond: z.number().nullable().describe("Of its first answer. Null until it has given one."),
      }),
    )
    .describe("Newest first."),
  unreachable: unreachableSchema,
  outdated: outdatedSchema,
});

export type SwitchHistory = z.infer<typeof switchHistorySchema>;

/** The swaps that the agents remember, of the models that the caller may see. */
export class HistoryService {
  constructor(
    private readonly directory: Directory,
    private readonly sight: Sight,
    private readonly agents: Agents,
  ) {}

  async switches(caller: Caller, { node, device }: Scope, limit: number): Promise<SwitchHistory> {
    const [{ asked: known, placements: visible }, seesAll] = await Promise.all([
      this.sight.of(caller, {}),
      this.sight.seesEveryModel(caller),
    ]);
    // A model may have left a node since its swaps, so nodes that the caller does not know are asked too.
    const asked = visible.length > 0 || seesAll ? this.sight.everyNode().filter((name) => (node ?? name) === name) : [];
    const uids = seesAll ? [] : visible.map(({ metadata }) => metadata.uid);
    const { answers, unreachable, outdated } = await askEach(asked, (name) =>
      this.agents.swaps(name, { limit, uids, device }),
    );
    const names = new Map(visible.map((found) => [keyOf(found.metadata), this.directory.nameFor(caller, found)]));
    const swaps = [...answers]
      .flatMap(([node, found]) => found.map((swap) => ({ node, swap })))
      .sort(orderBy(({ swap }) => -swap.at))
      .slice(0, limit)
      .map(({ node, swap }) =>
        describeSwap(node, swap, (key) => names.get(key) ?? (seesAll ? key : unnamed(swap.model, key))),
      );
    // It refuses a node that the caller has no way to know of.
    if (node !== undefined && swaps.length === 0) await this.sight.of(caller, { node });
    const isKnown = (name: string): boolean => known.includes(name);
    return { swaps, unreachable: unreachable.filter(isKnown), outdated: outdated.filter(isKnown) };
  }
}

/** Stands for a model that the caller may not see. */
function unnamed(model: string, other: string): string {
  const name = nameAsSeenBy(model, other);
  return name === other ? "another model" : name;
}

const describeSwap = (node: string, swap: Swap, nameOf: (key: string) => string): SwitchHistory["swaps"][number] => ({
  at: new Date(swap.at).toISOString(),
  model: nameOf(swap.model),
  node,
  device: swap.device,
  cause: swap.cause,
  evicted: swap.evicted.map(nameOf),
  milliseconds: swap.milliseconds,
  primed: swap.primed,
  ramHit: swap.ramHit ?? null,
  bytesFromDisk: swap.bytesFromDisk ?? null,
  restoredTokens: swap.restoredTokens,
  reusedTokens: swap.reusedTokens,
  tokensPerSecond: swap.tokensPerSecond ?? null,
});
