import { formatBytes } from "../api/units.ts";
import { totalMapped, type CacheRoom, type RamState } from "./warm-room.ts";

export interface WarmBudget {
  bytes: number;
  reason: string;
  /** Why nothing should be read just now. */
  paused?: string;
}

const MOST_PRESSURE_PERCENT = 10;

export function warmBudget(askedBytes: number | undefined, ram: RamState, room: CacheRoom): WarmBudget {
  const { totalBytes, reclaimableBytes = totalBytes, pressurePercent = 0 } = ram;
  const mappedBytes = totalMapped(room.mapped);
  const [wantedBytes, roomBytes] = [askedBytes ?? Math.floor(totalBytes / 2), room.freeBytes + mappedBytes];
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
  const bytes = Math.min(wantedBytes, roomBytes);
  const reserved =
    room.freeBytes < bytes
      ? ` Loaded models keep ${formatBytes(mappedBytes)} of weights in RAM, which leaves ${formatBytes(room.freeBytes)} for other files.`
      : "";
  return { bytes, reason: reason + reserved, paused };
}
