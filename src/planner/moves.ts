import { groupBy, orderBy } from "../api/collections.ts";
import { toTimestamp } from "../api/conditions.ts";
import { homeKey, isMoving, spotOf, type Home, type Move } from "../api/model-placement.ts";
import { nameAsSeenBy } from "../api/names.ts";
import { formatDuration } from "../api/units.ts";
import { ANSWER_MS, findDestination } from "./destination.ts";
import type { PlanNode } from "./fleet.ts";
import { footprintOn, Pool, type Mover, type PoolModel } from "./pool.ts";

/** Two models that keep evicting each other, as their agent tells it. */
export interface Thrash {
  spot: string;
  /** namespace/name. */
  models: readonly string[];
  swaps: number;
  seconds: number;
}

export interface MovePlan {
  homes: Home[];
  move?: Move;
  /** Nodes that should read the source, as they may be its destination. */
  inspectors: string[];
  askedAt?: PoolModel["askedAt"];
}

export interface Balance {
  /** By key, for the models that it concerns. */
  plans: Map<string, MovePlan>;
  /** When to plan again even if nothing changes. */
  wakeAt: number;
}

/** A home that rests for less than this is busy, however fast others swap. */
const LEAST_REST_SECONDS = 8;
/** Models that take turns with the rivals rest for about as long as the rivals' swaps span, so more is asked. */
const REST_PER_SPAN = 1.25;
/** How long a model stays after a move. Each move that fails doubles it. */
const STAY_MS = 20_000;
const LONGEST_STAY_MS = 30 * 60_000;
/** Within this, an agent tells of a new home's requests. */
const REPORT_LAG_MS = 5000;
const DEADLINE_MS = 3_600_000;
const KEPT_FAILURES = 16;
/** Each is a load, and perhaps a download. */
export const MOST_MOVES = 8;

/**
 * Moves homes from devices that thrash to devices that have room beside their busy models. A move first prepares the
 * new home, and changes `homes` only once that is loaded.
 */
export function planMoves(
  nodes: readonly PlanNode[],
  models: readonly PoolModel[],
  thrashes: readonly Thrash[],
  now: number,
): Balance {
  const balance: Balance = { plans: new Map(), wakeAt: Infinity };
  const moving = models.filter(({ move }) => isMoving(move));
  if (moving.length === 0 && thrashes.length === 0) return balance;

  const pool = new Pool(nodes, models);
  for (const { key, move } of models) {
    const isFresh = move?.phase === "Done" && now < Date.parse(move.since) + REPORT_LAG_MS;
    if (move && (isMoving(move) || isFresh)) pool.noteUse(key, move.to, 0);
  }
  for (const model of moving) {
    if (!model.move) continue;
    balance.plans.set(model.key, { ...advance(model, model.move, pool, now), inspectors: [] });
    balance.wakeAt = Math.min(balance.wakeAt, Date.parse(model.move.since) + DEADLINE_MS);
  }

  const relieved = new Set(moving.map(({ move }) => move?.from));
  let underWay = moving.length;
  for (const contest of contestsOf(thrashes, models)) {
    if (underWay >= MOST_MOVES) break;
    if (relieved.has(contest.spot) || !relieve(contest, pool, balance, now)) continue;
    relieved.add(contest.spot);
    underWay += 1;
  }
  return balance;
}

const staysUntil = ({ since, failures = 0 }: Move): number =>
  Date.parse(since) + Math.min(STAY_MS * 2 ** failures, LONGEST_STAY_MS);

function advance(model: PoolModel, move: Move, pool: Pool, now: number): Pick<MovePlan, "homes" | "move"> {
  const { homes, arrival, unloaded, restSeconds } = model;
  const since = toTimestamp(new Date(now));
  const spot = homeKey(move.to);
  const abandon = (problem: string, hasFailed: boolean): Pick<MovePlan, "homes" | "move"> => {
    const failure = hasFailed && {
      failures: (move.failures ?? 0) + 1,
      failedOn: [...(move.failedOn ?? []).filter((other) => other !== spot), spot].slice(-KEPT_FAILURES),
    };
    return { homes, move: { ...move, phase: "Abandoned", since, problem, ...failure } };
  };
  const [from, to, old] = [pool.seat(move.from), pool.seat(spot), movableHome(model, move.from)];
  if (!from || !old) return abandon(`It no longer has an on-demand home on ${move.from}.`, false);
  if (unloaded?.has(move.from) || unloaded?.has(spot)) return abandon("A task unloaded it.", false);
  if (from.node.link === "Connected" && !restSeconds?.has(move.from)) return abandon("It is no longer in use.", false);
  if (!to || to.node.link === "Lost") return abandon(`${spot} is gone, or its agent does not answer.`, true);
  if (arrival?.problem) return abandon(arrival.problem, true);
  if (now >= Date.parse(move.since) + DEADLINE_MS)
    return abandon(`${spot} was not ready within ${formatDuration(DEADLINE_MS)}.`, true);

  const footprint = to.node.link === "Connected" ? footprintOn(model, to.node.name) : undefined;
  if (!footprint) return { homes, move };
  const home = pool.homeAt({ model, from }, to, footprint, LEAST_REST_SECONDS);
  if (typeof home === "string") return abandon(`${spot} ${home}.`, false);
  if (!arrival?.isLoaded) return { homes, move };
  return {
    homes: homes.map((other) => (other === old ? home : other)),
    move: { phase: "Done", from: move.from, to: home, reason: move.reason, since },
  };
}

const movableHome = ({ spec, homes }: PoolModel, spot: string): Home | undefined =>
  spec.residency === "OnDemand"
    ? homes.find((home) => home.shards.length === 1 && home.cpuExperts === undefined && homeKey(home) === spot)
    : undefined;

interface Contest extends Thrash {
  rivals: PoolModel[];
}

/** The fastest first. A report that names a home which has left is out of date for the whole device. */
function contestsOf(thrashes: readonly Thrash[], models: readonly PoolModel[]): Contest[] {
  const byName = new Map(models.map((model) => [model.name, model]));
  const contests = thrashes.map((thrash) => ({
    ...thrash,
    rivals: thrash.models
      .flatMap((name) => byName.get(name) ?? [])
      .filter(({ homes }) => homes.some(({ shards }) => shards.some((shard) => spotOf(shard) === thrash.spot))),
  }));
  return [...groupBy(contests, ({ spot }) => spot).values()]
    .filter((ofDevice) => ofDevice.every(({ rivals }) => rivals.length === 2))
    .flat()
    .sort(
      orderBy(
        ({ seconds }) => seconds,
        ({ spot }) => spot,
      ),
    );
}

/** Starts to move one of the rivals, or to look for a place for it. Returns whether it did either. */
function relieve(contest: Contest, pool: Pool, balance: Balance, now: number): boolean {
  const from = pool.seat(contest.spot);
  if (!from) return false;
  const restSeconds = Math.max(LEAST_REST_SECONDS, Math.ceil(REST_PER_SPAN * contest.seconds));
  const searches = [];
  for (const model of contest.rivals) {
    const { key, move, unloaded } = model;
    if (isMoving(balance.plans.get(key)?.move) || isMoving(move) || !movableHome(model, contest.spot)) continue;
    if (unloaded?.has(contest.spot)) continue;
    if (move && now < staysUntil(move)) {
      balance.wakeAt = Math.min(balance.wakeAt, staysUntil(move));
      continue;
    }
    searches.push({ model, ...findDestination({ model, from }, pool, restSeconds, now) });
  }

  const options = searches.flatMap(({ model, best }) => (best ? [{ model, from, ...best }] : []));
  let isLooking = false;
  for (const { model, awaited, unasked } of searches) {
    // Once there is somewhere to go, no more are asked, so the wait for answers is short.
    const due = options.length > 0 ? awaited : [...awaited, ...unasked];
    const askedAt = new Map(balance.plans.get(model.key)?.askedAt ?? model.askedAt);
    for (const node of due) {
      const at = askedAt.get(node) ?? now;
      askedAt.set(node, at);
      balance.wakeAt = Math.min(balance.wakeAt, at + ANSWER_MS);
    }
    // Those that have answered stay, or one that lacks the file would be asked again and again.
    const inspectors = [...new Set([...model.findings.keys(), ...askedAt.keys()])];
    balance.plans.set(model.key, { homes: model.homes, move: model.move, inspectors, askedAt });
    isLooking ||= due.length > 0;
  }

  const [chosen] = options.sort(
    orderBy(
      ({ hasFiles }) => !hasFiles,
      ({ model }) => model.move?.failures ?? 0,
      ({ model }) => model.spec.priority,
      ({ home }) => home.shards[0]?.bytes ?? 0,
    ),
  );
  if (!chosen || isLooking) return isLooking;
  const { model, home } = chosen;
  pool.noteUse(model.key, home, 0);
  balance.plans.set(model.key, { homes: model.homes, move: begin(chosen, home, contest, now), inspectors: [] });
  return true;
}

function begin({ model }: Mover, to: Home, { spot, rivals, swaps, seconds }: Contest, now: number): Move {
  const rival = nameAsSeenBy(model.name, rivals.find((other) => other !== model)?.name ?? "");
  return {
    phase: "Preparing",
    from: spot,
    to,
    reason: `It swapped with ${rival} ${swaps} times in about ${formatDuration(seconds * 1000)} on ${spot}, while ${homeKey(to)} had room beside its busy models.`,
    since: toTimestamp(new Date(now)),
    failures: model.move?.failures,
    failedOn: model.move?.failedOn,
  };
}
