import { sum } from "../../api/units.ts";

/** What one of Berth's engines holds on a device. The two are equal when the driver attributes memory to it. */
export interface Holding {
  atLeastBytes: number;
  atMostBytes: number;
}

/** Another program may have grown during a load, so a rise is believed only this far above the estimate. */
const MOST_OVER_ESTIMATE = 1.25;

/**
 * The memory that other programs hold. Where the driver does not say who holds what, the last figure stands for as long
 * as the reading allows it, so that Berth's own engines are never counted twice.
 */
export function outsideUse(usedBytes: number, holdings: readonly Holding[], previousBytes: number): number {
  const least = usedBytes - sum(holdings, ({ atMostBytes }) => atMostBytes);
  const most = usedBytes - sum(holdings, ({ atLeastBytes }) => atLeastBytes);
  return Math.max(0, least, Math.min(previousBytes, most));
}

/** What an engine took, where the driver does not say: the rise in use across its load. */
export const riseAcrossLoad = (usedBytes: number, knownBytes: number, estimateBytes: number): number =>
  Math.max(0, Math.min(usedBytes - knownBytes, Math.round(estimateBytes * MOST_OVER_ESTIMATE)));
