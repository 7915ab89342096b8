import { orderBy } from "../api/collections.ts";

export const latestFirst = orderBy<{ usedAt: number }>(({ usedAt }) => -usedAt);

/** The latest ones whose sizes fit a limit together. One that does not fit is passed over. */
export function latestWithin<T extends { usedAt: number }>(
  all: readonly T[],
  sizeOf: (item: T) => number,
  limit: number,
): T[] {
  let left = limit;
  return all.toSorted(latestFirst).filter((item) => {
    const fits = sizeOf(item) <= left;
    if (fits) left -= sizeOf(item);
    return fits;
  });
}
