import { MiB, sum } from "../../api/units.ts";
import { outsideUse, riseAcrossLoad, type Holding } from "./outside.ts";

/** One of Berth's engines on one device. */
export interface Holder {
  device: string;
  group: number | undefined;
  estimateBytes: number;
  /** From when it has loaded until it is told to stop. */
  isSettled: boolean;
  /** What the ledger charges it now. */
  chargedBytes(): number;
  observed(bytes: number): void;
}

interface Entry {
  /** What it was last measured to hold. */
  heldBytes?: number;
  /** Outside use when it started. A loading engine that passes its charge is counted as outside use for a moment. */
  outsideAtStartBytes: number;
  /** The device's use, and the outside part of it, when the engine was last seen settled. */
  last?: { usedBytes: number; outsideBytes: number };
}

/** A desktop's own use of a GPU moves by about this much. */
const TOLERANCE_BYTES = 32 * MiB;

/** Divides one GPU's readings between Berth's engines and other programs. It does no I/O. */
export class DeviceAccount {
  outsideBytes = 0;
  private usedBytes = 0;
  private readonly entries = new Map<Holder, Entry>();
  private holdings = new Map<Holder, Holding>();

  add(holder: Holder): void {
    this.entries.set(holder, { outsideAtStartBytes: this.outsideBytes });
  }

  /** Taken before a reading: an engine that settles during it may not be all in it. */
  settledHolders(): Set<Holder> {
    return new Set([...this.entries.keys()].filter(({ isSettled }) => isSettled));
  }

  record(
    usedBytes: number,
    bytesByGroup: ReadonlyMap<number | undefined, number>,
    settledBefore: ReadonlySet<Holder>,
  ): void {
    const settled = [...this.entries].filter(([holder]) => holder.isSettled && settledBefore.has(holder));
    for (const [holder, entry] of settled) entry.heldBytes = bytesByGroup.get(holder.group) ?? entry.heldBytes;
    const [newcomer, ...otherUnknown] = [...this.entries].filter(([, { heldBytes }]) => heldBytes === undefined);
    // A rise can be put down to an engine only if no other was coming or going.
    if (newcomer && otherUnknown.length === 0 && settled.length === this.entries.size) {
      const [holder, entry] = newcomer;
      const knownBytes = entry.outsideAtStartBytes + sum(settled, ([, { heldBytes = 0 }]) => heldBytes);
      entry.heldBytes = riseAcrossLoad(usedBytes, knownBytes, holder.estimateBytes);
    }

    this.holdings = new Map(
      [...this.entries.keys()].map((holder) => [holder, { atLeastBytes: 0, atMostBytes: holder.chargedBytes() }]),
    );
    for (const [holder, { heldBytes = 0 }] of settled) {
      holder.observed(heldBytes);
      this.holdings.set(holder, {
        atLeastBytes: heldBytes,
        atMostBytes: bytesByGroup.get(holder.group) ?? holder.chargedBytes(),
      });
    }
    this.usedBytes = usedBytes;
    this.outsideBytes = outsideUse(usedBytes, [...this.holdings.values()], this.outsideBytes);
    for (const [, entry] of settled) entry.last = { usedBytes, outsideBytes: this.outsideBytes };
  }

  /** Whether the last reading shows an ended engine's memory free: nothing is unexplained, or use fell by what it held. */
  showsReleased(holder: Holder): boolean {
    const { heldBytes, last, outsideAtStartBytes = 0 } = this.entries.get(holder) ?? {};
    if (this.outsideWithout(holder) <= (last?.outsideBytes ?? outsideAtStartBytes) + TOLERANCE_BYTES) return true;
    return last !== undefined && heldBytes !== undefined && last.usedBytes - this.usedBytes >= 0.75 * heldBytes;
  }

  /** Whatever it still holds becomes outside use, so that it is not handed out. */
  remove(holder: Holder): void {
    this.outsideBytes = this.outsideWithout(holder);
    this.entries.delete(holder);
    this.holdings.delete(holder);
  }

  private outsideWithout(holder: Holder): number {
    const others = [...this.holdings].flatMap(([other, holding]) => (other === holder ? [] : [holding]));
    return outsideUse(this.usedBytes, others, this.outsideBytes);
  }
}
