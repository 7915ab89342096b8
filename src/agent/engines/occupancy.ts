import { bytesOn, type Claim } from "../../planner/claims.ts";
import type { Holder } from "../devices/account.ts";
import type { DeviceMonitor } from "../devices/monitor.ts";
import type { Process } from "./engine.ts";

/** What the ledger charges a process, which grows with what it is seen to hold. */
export interface Charges {
  /** Without corrections, so that one that is only inferred cannot feed on itself. */
  estimate: Claim;
  claim(): Claim;
  /** Called with more than the claim, and never with more than the device has. */
  observed(device: string, bytes: number): void;
}

/** Ties a process to its devices, so that "stopped" means that the memory is measured free. */
export class Occupancy {
  private readonly holders: Holder[];

  constructor(
    private readonly process: Process,
    charges: Charges,
    private readonly monitor: DeviceMonitor,
  ) {
    this.holders = Object.entries(charges.estimate).map(([id, estimateBytes]) => {
      const chargedBytes = (): number => bytesOn(charges.claim(), id);
      const observed = (heldBytes: number): void => {
        const device = monitor.measured(id);
        // It runs here, if partly in the reserve, and must not be refused this device for that.
        const bytes = Math.min(heldBytes, device ? monitor.capacityOf(device) : 0);
        if (bytes > chargedBytes()) charges.observed(id, bytes);
      };
      return { device: id, group: process.group, estimateBytes, isSettled: false, chargedBytes, observed };
    });
    for (const holder of this.holders) monitor.track(holder);
  }

  /** It has loaded, so what it holds now is worth believing. */
  settle(): void {
    for (const holder of this.holders) {
      holder.isSettled = true;
      void this.monitor.measure(holder.device);
    }
  }

  async end(): Promise<void> {
    for (const holder of this.holders) holder.isSettled = false;
    this.process.kill();
    await this.process.ended;
    await Promise.all(this.holders.map((holder) => this.monitor.awaitRelease(holder)));
  }
}
