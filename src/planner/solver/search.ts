// Which nodes to try: all of them among a few devices, and a shortlist among more.
import { groupBy, orderBy } from "../../api/collections.ts";
import { MAX_SHARDS } from "../../api/model-placement.ts";
import { sum } from "../../api/units.ts";
import { EXACT_UP_TO, promising, quickly, thoroughly, type Attempt } from "./attempt.ts";
import { Crew } from "./crew.ts";
import { bestOf, isBetter, type Site, type Solution } from "./problem.ts";
import type { Candidate, Ranking } from "./ranking.ts";

/** How many of the largest nodes, and of the fastest, are weighed beyond those that are needed. */
const SPARES = 6;
/** How many nodes of a ranking that seem large enough are tried before it is given up. */
const MOST_TRIES = 32;
const MOST_ROUNDS = 3;
/** How many promising teams that do not fit at once are tried in further orders. */
const MOST_SQUEEZES = 6;

type Team = readonly Candidate[];

const sitesOf = (team: Team): Site[] => team.map(({ site }) => site);
const bytesOf = (team: Team): number => sum(team, ({ bytes }) => bytes);
const isFew = (team: Team): boolean => sum(team, ({ site }) => site.seats.length) <= EXACT_UP_TO;

/** The first few that pass, without a look at the others. */
function firstOf(ranked: Team, count: number, passes: (candidate: Candidate) => unknown): Candidate[] {
  const passed = [];
  for (const candidate of ranked) {
    if (passed.length === count) break;
    if (passes(candidate)) passed.push(candidate);
  }
  return passed;
}

export function withinNode(attempt: Attempt, ranking: Ranking): Solution | undefined {
  const { anyWillDo } = attempt.problem;
  const [leastBytes, isExact] = [ranking.leastBytes(attempt.problem), isFew(ranking.largest)];
  const mayFit = ({ site, bytes }: Candidate): boolean => site.mayHead && (isExact || bytes >= leastBytes(site));
  const solutions = new Map<Site, Solution | undefined>();
  const fits = ({ site }: Candidate): boolean => {
    if (!solutions.has(site)) solutions.set(site, attempt.among([site]));
    return solutions.get(site) !== undefined;
  };
  for (const ranked of [ranking.largest, ranking.fastest]) {
    const fitting = firstOf(firstOf(ranked, MOST_TRIES, mayFit), anyWillDo ? 1 : SPARES, fits);
    attempt.weigh(sitesOf(fitting));
    if (anyWillDo && fitting.length > 0) break;
  }
  return bestOf([...solutions.values()]);
}

export function acrossNodes(attempt: Attempt, ranking: Ranking): Solution | undefined {
  const groups = [...groupBy(ranking.largest, ({ site }) => site.build)];
  return bestOf(
    groups.map(([build, group]) => {
      if (build === undefined || group.length < 2) return undefined;
      if (!isFew(group)) return new Shortlist(attempt, ranking, build).search();
      const solution = attempt.among(sitesOf(group));
      if (solution) attempt.weigh(sitesOf(group));
      return solution;
    }),
  );
}

/** Takes the fewest nodes of one build that hold the model, the largest first, and then exchanges them for faster ones. */
class Shortlist {
  private readonly leastBytes: (head: Site) => number;

  constructor(
    private readonly attempt: Attempt,
    private readonly ranking: Ranking,
    private readonly build: string,
  ) {
    this.leastBytes = ranking.leastBytes(attempt.problem);
  }

  search(): Solution | undefined {
    const queues = this.queues();
    if (this.attempt.problem.anyWillDo) {
      for (const crew of queues.flatMap((queue) => this.crewOf(queue))) {
        const solution = quickly(crew);
        if (solution) return solution;
      }
      return undefined;
    }
    const tried = new Set<string>();
    for (let count = 2; count <= MAX_SHARDS; count++) {
      for (const team of queues.map((queue) => queue.slice(0, count))) {
        const [crew] = this.crewOf(team);
        if (!crew) continue;
        // A node whose devices are all left out changes nothing.
        const sites = [...new Set(crew.places.map(({ site }) => site))].sort(orderBy(({ name }) => name));
        const key = sites.map(({ name }) => name).join();
        const solution = quickly(crew) ?? (tried.has(key) ? undefined : this.attempt.among(sites));
        if (solution) return this.improve(team, solution);
        tried.add(key);
      }
    }
    return undefined;
  }

  /** Likely heads, each with its workers in the order in which they would join. */
  private queues(): Team[] {
    const { largest, widest } = this.ranking;
    const withRam = ({ site, bytes }: Candidate): number => bytes - this.leastBytes(site);
    const { mostCpuExperts, offloadsLayers } = this.attempt.problem;
    const heads = mostCpuExperts > 0 || offloadsLayers ? largest.toSorted((a, b) => withRam(b) - withRam(a)) : largest;
    const queuesOf = (leaders: Team, count: number, workers: Team): Team[] =>
      firstOf(
        leaders,
        count,
        (head) => this.mayLead(head) && workers.some((worker) => this.mayServe(head, worker)),
      ).map((head) => [head, ...firstOf(workers, MAX_SHARDS - 1, (worker) => this.mayServe(head, worker))]);
    // Many small devices make a large node, but the engine takes only so many.
    return [...queuesOf(heads, 2, largest), ...queuesOf(widest, 1, widest)];
  }

  private improve(start: Team, first: Solution): Solution | undefined {
    const newcomers = sitesOf(this.newcomers(start));
    this.attempt.weigh(newcomers);
    let [team, best, squeezes]: [readonly Site[], Solution, number] = [sitesOf(start), first, 0];
    const consider = (crews: Crew[]): void => {
      for (const crew of promising(crews, best.seconds).slice(0, 2)) {
        const solution = quickly(crew) ?? (squeezes++ < MOST_SQUEEZES ? thoroughly(crew) : undefined);
        if (isBetter(solution, best)) [team, best] = [crew.team, solution];
      }
    };
    for (let round = 0, before; round < MOST_ROUNDS && best !== before; round++) {
      before = best;
      consider(this.attempt.crewsOf(team));
      for (const newcomer of newcomers) {
        if (team.includes(newcomer)) continue;
        const head = team.find(({ name }) => name === best.arrangement.head);
        consider(
          team.flatMap((gone, at, all) => this.crewUnder(gone === head ? newcomer : head, all.with(at, newcomer))),
        );
      }
    }
    return bestOf([best, this.attempt.among(team)]);
  }

  private crewUnder(site: Site | undefined, team: readonly Site[]): Crew[] {
    const head = site && this.attempt.headAt(site);
    return head ? [new Crew(head, team)] : [];
  }

  /** The fastest and the largest of those that could take the place of the team's smallest, and the team itself. */
  private newcomers(team: Team): Candidate[] {
    const spareBytes = bytesOf(team) - Math.min(...sitesOf(team).map(this.leastBytes));
    const neededBytes = Math.min(...team.map(({ bytes }) => bytes)) - spareBytes;
    const isUseful = (candidate: Candidate): boolean =>
      candidate.site.build === this.build && candidate.bytes >= neededBytes && !team.includes(candidate);
    const { fastest, largest } = this.ranking;
    const picked = [...firstOf(fastest, SPARES, isUseful), ...firstOf(largest, SPARES, isUseful)];
    return [...new Set([...picked, ...team])];
  }

  /** Under its first member, if it might hold the model. */
  private crewOf(team: Team): Crew[] {
    const head = team[0]?.site;
    const isLarge = head && bytesOf(team) >= this.leastBytes(head);
    return isLarge ? promising(this.crewUnder(head, sitesOf(team)), Infinity) : [];
  }

  private mayLead({ site }: Candidate): boolean {
    const head = site.build === this.build ? this.attempt.headAt(site) : undefined;
    return site.seats.some((seat) => head?.stageOf(site, seat, true));
  }

  private mayServe(leader: Candidate, { site }: Candidate): boolean {
    const head = site !== leader.site && site.build === this.build ? this.attempt.headAt(leader.site) : undefined;
    return site.seats.some((seat) => head?.stageOf(site, seat, false));
  }
}
