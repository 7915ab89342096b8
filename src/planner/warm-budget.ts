import { formatBytes } from "../api/units.ts";

export interface RamState {
  /** The container's limit, or else the machine's RAM. */
  totalBytes: number;
  /** What is free or holds cached files. Absent where the system does not tell. */
  reclaimableBytes?: number;
  /** The share of the last ten seconds in which some task waited for memory. */
  pressurePercent?: number;
}

export interface WarmBudget {
  bytes: number;
  reason: string;
  /** Why nothing should be read just now. */
  paused?: string;
}

/** Left for programs to grow into, and for their own cached files. */
const HEADROOM_SHARE = 0.1;
const MOST_PRESSURE_PERCENT = 10;

/** Reading more than this would only push out what was read before. */
export const cacheRoomBytes = ({ totalBytes, reclaimableBytes = totalBytes }: RamState): number =>
  Math.max(0, Math.floor(reclaimableBytes - HEADROOM_SHARE * totalBytes));

export function warmBudget(askedBytes: number | undefined, ram: RamState): WarmBudget {
  const { totalBytes, reclaimableBytes = totalBytes, pressurePercent = 0 } = ram;
  const [wantedBytes, roomBytes] = [askedBytes ?? Math.floor(totalBytes / 2), cacheRoomBytes(ram)];
  const paused =
    pressurePercent > MOST_PRESSURE_PERCENT
      ? `Memory is under pressure: programs waited for it ${pressurePercent}% of the time. Warming goes on at ${MOST_PRESSURE_PERCENT}% or less.`
      : undefined;
  const [total, held] = [formatBytes(totalBytes), formatBytes(totalBytes - reclaimableBytes)];
  const reason =
    roomBytes < wantedBytes
      ? `Cut from ${formatBytes(wantedBytes)}: of ${total} of RAM, programs hold ${held}, and a tenth stays free.`
      : askedBytes === undefined
        ? `Half of ${total} of RAM, as the GpuNode sets no prewarmBudget.`
        : "As set.";
  return { bytes: Math.min(wantedBytes, roomBytes), reason, paused };
}
