import { fits, minus, plus, type Claim } from "./claims.ts";

/**
 * The holders to evict so that `need` fits, or undefined if even all of them would not do. `candidates` come most
 * expendable first. No victim is spare: without any one of them, `need` would not fit.
 */
export function chooseVictims<T extends { held: Claim }>(
  need: Claim,
  free: Claim,
  candidates: readonly T[],
): T[] | undefined {
  let room = plus(
    free,
    candidates.map(({ held }) => held),
  );
  if (!fits(need, room)) return undefined;

  // Start from all of them, and give back each that can be spared, the most valuable first.
  const victims: T[] = [];
  for (const candidate of candidates.toReversed()) {
    const without = minus(room, [candidate.held]);
    if (fits(need, without)) room = without;
    else victims.unshift(candidate);
  }
  return victims;
}
