import type { Footprint } from "../footprint.ts";
import { memo } from "../memo.ts";
import { Costs } from "./costs.ts";
import { Crew } from "./crew.ts";
import { fillExactly, fillInOrder, placesOf, type Place } from "./fill.ts";
import { Head } from "./head.ts";
import { bestOf, type Problem, type Site, type Solution } from "./problem.ts";

export const EXACT_UP_TO = 6;
const MOST_HEADS = 4;

/** One problem, solved on one team of nodes after another. */
export class Attempt {
  /** The nodes that it has weighed, whose measurements therefore matter. */
  readonly shortlist = new Set<Site>();

  private readonly costsOf = memo((footprint: Footprint) =>
    memo((cpuExperts: number) => new Costs(footprint, cpuExperts, this.problem)),
  );

  /** Undefined for a node that cannot be the head. */
  readonly headAt = memo((site: Site) => site.footprint && new Head(this.problem, site, this.costsOf(site.footprint)));

  constructor(readonly problem: Problem) {}

  weigh(sites: readonly Site[]): void {
    for (const site of sites) this.shortlist.add(site);
  }

  /** Exact for a few devices. */
  among(team: readonly Site[]): Solution | undefined {
    const places = placesOf(team);
    if (places.length <= EXACT_UP_TO) return bestOf(this.headsOf(team).map((head) => fillExactly(head, places)));
    const crews = this.crewsOf(team);
    const quick = bestOf(crews.slice(0, MOST_HEADS).map(quickly));
    if (this.problem.anyWillDo) return quick;
    const crew = crews.find(({ head }) => head.site.name === quick?.arrangement.head) ?? crews[0];
    return bestOf([quick, crew && thoroughly(crew)]);
  }

  /** The team under each head with which it might hold the model, the most promising first. */
  crewsOf(team: readonly Site[]): Crew[] {
    return promising(
      this.headsOf(team).map((head) => new Crew(head, team)),
      Infinity,
    );
  }

  private headsOf(team: readonly Site[]): Head[] {
    return team.map(this.headAt).filter((head) => head !== undefined);
  }
}

/** Those that might take less than that time, the quickest first. */
export const promising = (crews: readonly Crew[], mostSeconds: number): Crew[] =>
  crews
    .map((crew) => ({ crew, seconds: crew.roughSeconds() }))
    .filter(({ seconds }) => seconds < mostSeconds)
    .sort((a, b) => a.seconds - b.seconds)
    .map(({ crew }) => crew);

const inTightOrder = (crew: Crew, last: Place | undefined): Solution | undefined =>
  last && fillInOrder(crew.head, crew.tightOrder(last), true);

/** In the usual order, or failing that in one tight one. */
export const quickly = (crew: Crew): Solution | undefined =>
  fillInOrder(crew.head, crew.usualOrder(), true) ?? inTightOrder(crew, crew.places[0]);

/** The output layer differs most from the others, so each place is tried as the last. */
export const thoroughly = (crew: Crew): Solution | undefined =>
  bestOf(crew.places.map((last) => inTightOrder(crew, last)));
