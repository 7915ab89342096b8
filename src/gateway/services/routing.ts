import { createHash } from "node:crypto";
import { orderBy } from "../../api/collections.ts";
import { homeKey, homesOf, type Home, type ModelPlacement } from "../../api/model-placement.ts";
import { parseDuration } from "../../api/units.ts";
import type { InferencePath } from "../../rpc/inference.ts";
import { backoff } from "../../runtime/time.ts";
import { conversationOf } from "./conversation.ts";

/** How long a home that refused a request is tried last. It doubles each time, since a try may cost a timeout. */
const [SHUN_MS, LONGEST_SHUN_MS] = [5000, 60_000];

/** What this gateway has seen of a home. Nothing depends on its being complete. */
interface Sighting {
  inFlight: number;
  answeredAt: number;
  refusals: number;
  shunnedUntil: number;
}

const UNSEEN: Sighting = { inFlight: 0, answeredAt: -Infinity, refusals: 0, shunnedUntil: -Infinity };

export type Outcome = "answered" | "refused" | "cancelled";

/** Chooses among a model's homes. */
export class Router {
  /** By uid, and then by home. */
  private readonly sightings = new Map<string, Map<string, Sighting>>();

  /** The homes to try, the best first. */
  homesFor(placement: ModelPlacement, { path, body }: { path: InferencePath; body: Buffer | string }): Home[] {
    const homes = homesOf(placement);
    if (homes.length < 2) return homes;
    const [{ metadata, spec }, now, conversation] = [placement, performance.now(), conversationOf(path, body)];
    const seen = (home: Home): Sighting => this.sightings.get(metadata.uid)?.get(homeKey(home)) ?? UNSEEN;
    const idleSince = now - parseDuration(spec.idleTimeout);
    const seemsLoaded = (home: Home): boolean =>
      spec.residency === "Pinned" || seen(home).inFlight > 0 || seen(home).answeredAt > idleSince;
    const preferences =
      conversation === undefined
        ? [(home: Home) => !seemsLoaded(home), (home: Home) => seen(home).inFlight]
        : [(home: Home) => lotOf(conversation, home)];
    return homes.toSorted(
      orderBy(
        (home) => now < seen(home).shunnedUntil,
        // Where all are full, a conversation still has its own home until that is a whole round behind.
        (home) => Math.floor(seen(home).inFlight / spec.parallel),
        ...preferences,
      ),
    );
  }

  /** Counts a request as in flight until the returned function is called. */
  dispatch(placement: ModelPlacement, home: Home): (outcome: Outcome) => void {
    if (homesOf(placement).length < 2) return () => undefined;
    const ofModel = this.sightings.get(placement.metadata.uid) ?? new Map<string, Sighting>();
    const sighting = ofModel.get(homeKey(home)) ?? { ...UNSEEN };
    this.sightings.set(placement.metadata.uid, ofModel.set(homeKey(home), sighting));
    sighting.inFlight += 1;
    return (outcome) => {
      const now = performance.now();
      sighting.inFlight -= 1;
      if (outcome === "answered") [sighting.answeredAt, sighting.refusals] = [now, 0];
      if (outcome === "refused" && now >= sighting.shunnedUntil)
        sighting.shunnedUntil = now + backoff(++sighting.refusals, SHUN_MS, LONGEST_SHUN_MS);
    };
  }

  forget({ metadata }: ModelPlacement): void {
    this.sightings.delete(metadata.uid);
  }
}

/** Rendezvous hashing: every gateway draws the same lots, and the loss of a home moves only its own conversations. */
const lotOf = (conversation: string, home: Home): string =>
  createHash("sha256").update(conversation).update(homeKey(home)).digest("hex");
