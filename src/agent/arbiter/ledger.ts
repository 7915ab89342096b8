import { minus, type Claim } from "../../planner/claims.ts";

export interface ContainerView {
  limitBytes: number;
  /** What cannot be reclaimed, less what Berth's own engines hold of it. */
  othersBytes: number;
}

export interface DeviceView {
  id: string;
  /** Its memory less the reserve. */
  capacityBytes: number;
  /** What other programs hold, or null where that cannot be measured. */
  outsideBytes: number | null;
  /** For a quota of RAM under a memory limit, which may leave less than the quota promises. */
  container?: ContainerView;
  /** When the last reading began. A quota with no container needs none, and has Infinity. */
  measuredAt: number;
  /** When it ended. */
  answeredAt: number;
  problem?: string;
}

export const capacityOf = (devices: readonly DeviceView[]): Claim =>
  Object.fromEntries(devices.map(({ id, capacityBytes }) => [id, capacityBytes]));

const shortfallOf = ({ capacityBytes, container }: DeviceView): number =>
  container ? Math.max(0, capacityBytes - Math.max(0, container.limitBytes - container.othersBytes)) : 0;

/** The part of each device's capacity that other programs keep from Berth. */
export const outsideOf = (devices: readonly DeviceView[]): Claim =>
  Object.fromEntries(devices.map((device) => [device.id, device.outsideBytes ?? shortfallOf(device)]));

/** The balance of each device. It is derived from the claims each time, so it cannot drift from them. */
export const availableOn = (devices: readonly DeviceView[], holders: readonly { held: Claim }[]): Claim =>
  minus(capacityOf(devices), [outsideOf(devices), ...holders.map(({ held }) => held)]);
