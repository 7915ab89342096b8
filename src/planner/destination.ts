import { groupBy, orderBy } from "../api/collections.ts";
import type { Home } from "../api/model-placement.ts";
import { sum } from "../api/units.ts";
import { wholeHome } from "./charges.ts";
import type { Footprint } from "./footprint.ts";
import { footprintOn, type Mover, type Pool, type Seat } from "./pool.ts";

export interface Prospects {
  /** Absent until a node that suits has read the model's source. */
  best?: { home: Home; hasFiles: boolean };
  /** Nodes that have been asked, may yet do better, and still have time to answer. */
  awaited: string[];
  /** The nodes to ask next. */
  unasked: string[];
}

type Vacancy = ReturnType<Pool["vacancies"]>[number];

/** After this, a silent node holds up no move. */
export const ANSWER_MS = 3000;
const ASKED_AT_ONCE = 3;
/** A file that this many nodes lack is looked for no further. */
const MOST_ASKED = 16;

/** Where a home could go, among devices whose other models rest for this long. */
export function findDestination(mover: Mover, pool: Pool, restSeconds: number, now: number): Prospects {
  for (const vacancies of byPastFailure(pool.vacancies(restSeconds), mover.model.move?.failedOn ?? [])) {
    const found = search(vacancies, mover, pool, restSeconds, now);
    if (found.best || found.awaited.length + found.unasked.length > 0) return found;
  }
  return { awaited: [], unasked: [] };
}

/** The fault may be a node's disk or one device, so untried nodes come first, then untried devices, then the oldest failure. */
function byPastFailure(vacancies: Vacancy[], failedOn: readonly string[]): Vacancy[][] {
  if (failedOn.length === 0) return [vacancies];
  const rankOf = ({ seat: { node, spot } }: Vacancy): number =>
    failedOn.some((failed) => failed.startsWith(`${node.name}/`)) ? failedOn.lastIndexOf(spot) : -Infinity;
  return [...groupBy(vacancies, rankOf)].sort(orderBy(([rank]) => rank)).map(([, ofRank]) => ofRank);
}

function search(vacancies: readonly Vacancy[], mover: Mover, pool: Pool, restSeconds: number, now: number): Prospects {
  const { model, from } = mover;
  const known = footprintOn(model, from.node.name);
  if (!known) return { awaited: [], unasked: [] };
  const homeAt = (seat: Seat, footprint: Footprint | undefined): Home | undefined => {
    const home = footprint && pool.homeAt(mover, seat, footprint, restSeconds);
    return typeof home === "object" ? home : undefined;
  };
  const leastBytes = { Cpu: 0, Gpu: 0 };
  const [awaited, unasked] = [new Set<string>(), new Set<string>()];
  const mayAsk = Math.min(
    ASKED_AT_ONCE,
    MOST_ASKED - new Set([...model.findings.keys(), ...(model.askedAt?.keys() ?? [])]).size,
  );
  let best: Prospects["best"];

  for (const { seat, roomBytes } of vacancies) {
    const { node, device } = seat;
    leastBytes[device.kind] ||= sum(wholeHome(known, "", device.id).shards, ({ bytes }) => bytes);
    if (roomBytes < leastBytes[device.kind]) continue;
    const [finding, askedAt] = [model.findings.get(node.name), model.askedAt?.get(node.name)];
    if (finding) {
      const home = homeAt(seat, footprintOn(model, node.name));
      const hasFiles = "sizing" in finding && finding.hasFiles;
      if (home && (hasFiles || !best)) best = { home, hasFiles };
      if (best?.hasFiles) break;
    } else if (askedAt !== undefined) {
      if (now < askedAt + ANSWER_MS && homeAt(seat, known)) awaited.add(node.name);
    } else if (!best && unasked.size < mayAsk && homeAt(seat, known)) {
      unasked.add(node.name);
    }
  }
  return { best, awaited: [...awaited], unasked: best || awaited.size > 0 ? [] : [...unasked] };
}
