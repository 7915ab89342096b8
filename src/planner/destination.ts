import type { Home } from "../api/model-placement.ts";
import { sum } from "../api/units.ts";
import { wholeHome } from "./charges.ts";
import type { Footprint } from "./footprint.ts";
import { footprintOn, type Mover, type Pool, type Seat } from "./pool.ts";

export interface Prospects {
  /** Absent until a node that suits has read the model's source. */
  best?: { home: Home; hasFiles: boolean };
  /** The nodes to ask next. */
  unheard: string[];
}

const ASKED_AT_ONCE = 3;
/** A file that this many nodes lack is looked for no further. */
const MOST_ASKED = 16;

/** Where a home could go, among devices whose other models rest for this long. */
export function findDestination(mover: Mover, pool: Pool, restSeconds: number): Prospects {
  const { model, from } = mover;
  const known = footprintOn(model, from.node.name);
  if (!known) return { unheard: [] };
  const homeAt = (seat: Seat, footprint: Footprint | undefined): Home | undefined => {
    const home = footprint && pool.homeAt(mover, seat, footprint, restSeconds);
    return typeof home === "object" ? home : undefined;
  };
  const leastBytes = { Cpu: 0, Gpu: 0 };
  const unheard = new Set<string>();
  let toFetch: Home | undefined;

  for (const { seat, roomBytes } of pool.vacancies(restSeconds)) {
    const { node, device } = seat;
    leastBytes[device.kind] ||= sum(wholeHome(known, "", device.id).shards, ({ bytes }) => bytes);
    if (roomBytes < leastBytes[device.kind]) continue;
    const finding = model.findings.get(node.name);
    if (finding) {
      const home = homeAt(seat, footprintOn(model, node.name));
      if (home && "sizing" in finding && finding.hasFiles) return { best: { home, hasFiles: true }, unheard: [] };
      toFetch ??= home;
    } else if (!toFetch && unheard.size < ASKED_AT_ONCE && model.findings.size < MOST_ASKED && homeAt(seat, known)) {
      unheard.add(node.name);
    }
  }
  return toFetch ? { best: { home: toFetch, hasFiles: false }, unheard: [] } : { unheard: [...unheard] };
}
