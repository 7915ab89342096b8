import { minus, type Claim } from "../../planner/claims.ts";

export interface DeviceView {
  id: string;
  /** Its memory less the reserve. */
  capacityBytes: number;
  /** What other programs hold, or null where that cannot be measured. */
  outsideBytes: number | null;
  /** When the last reading began. A quota needs none, and has Infinity. */
  measuredAt: number;
  /** When it ended. */
  answeredAt: number;
  problem?: string;
}

export const capacityOf = (devices: readonly DeviceView[]): Claim =>
  Object.fromEntries(devices.map(({ id, capacityBytes }) => [id, capacityBytes]));

export const outsideOf = (devices: readonly DeviceView[]): Claim =>
  Object.fromEntries(devices.map(({ id, outsideBytes }) => [id, outsideBytes ?? 0]));

/** The balance of each device. It is derived from the claims each time, so it cannot drift from them. */
export const availableOn = (devices: readonly DeviceView[], holders: readonly { held: Claim }[]): Claim =>
  minus(capacityOf(devices), [outsideOf(devices), ...holders.map(({ held }) => held)]);
