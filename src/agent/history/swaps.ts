import type { Swap, SwapQuery } from "../../rpc/generated/history.ts";
import type { Logger } from "../../runtime/log.ts";
import type { History } from "./database.ts";

export const KEPT_SWAPS = 10_000;
export const KEPT_MS = 30 * 24 * 3_600_000;
/** Long enough that a write does not compete with the first answer after the swap. */
const WRITE_AFTER_MS = 500;

type Row = Record<keyof Swap | "id", string | number | null>;

const COLUMNS: (keyof Row)[] = [
  ...(["id", "at", "uid", "model", "home", "device", "cause", "evicted", "milliseconds", "primed"] as const),
  ...(["bytesFromDisk", "ramHit", "restoredTokens", "reusedTokens", "tokensPerSecond"] as const),
];

/** The node's latest swaps. */
export class SwapLog {
  private readonly ids = new WeakMap<Swap, number>();
  private readonly unwritten = new Set<Swap>();
  private lastId: number;

  constructor(
    private readonly history: History,
    private readonly log: Logger,
  ) {
    [this.lastId] = history.prepare("SELECT coalesce(max(id), 0) FROM swaps").raw().get() as [number];
  }

  /** Given the same object again, it replaces the record. */
  record(swap: Swap): void {
    if (!this.ids.has(swap)) this.ids.set(swap, ++this.lastId);
    if (this.unwritten.size === 0) setTimeout(() => this.flush(), WRITE_AFTER_MS).unref();
    this.unwritten.add(swap);
  }

  /** Newest first. */
  list({ limit, uids, device }: SwapQuery): Swap[] {
    this.flush();
    const ofModels = uids.length > 0 ? "AND uid IN (SELECT value FROM json_each(:uids))" : "";
    const rows = this.history
      .prepare(
        `SELECT * FROM swaps WHERE at >= :since AND device = coalesce(:device, device) ${ofModels}
        ORDER BY id DESC LIMIT :limit`,
      )
      .all({ since: Date.now() - KEPT_MS, device: device ?? null, uids: JSON.stringify(uids), limit });
    return (rows as Row[]).map(fromRow);
  }

  /** The latest swaps, for a guess that can do without them: it never fails. */
  recall(limit: number): Swap[] {
    try {
      return this.list({ limit, uids: [] });
    } catch (error) {
      this.log.warn({ err: error }, "the history cannot be read");
      return [];
    }
  }

  /** How many loads were measured to come from RAM, and how many from disk. */
  ramHits(): { hits: number; misses: number } {
    this.flush();
    const [hits, misses] = this.history
      .prepare("SELECT total(ramHit = 1), total(ramHit = 0) FROM swaps WHERE at >= :since")
      .raw()
      .get({ since: Date.now() - KEPT_MS }) as [number, number];
    return { hits, misses };
  }

  flush(): void {
    if (this.unwritten.size === 0) return;
    const rows = [...this.unwritten].map((swap) => toRow(this.ids.get(swap) ?? 0, swap));
    this.unwritten.clear();
    try {
      this.history.transaction(() => this.write(rows))();
    } catch (error) {
      this.log.warn({ err: error, swaps: rows.length }, "swaps were not written to the history");
    }
  }

  private write(rows: readonly Row[]): void {
    const values = COLUMNS.map((column) => `:${column}`);
    const insert = this.history.prepare(`INSERT OR REPLACE INTO swaps (${COLUMNS.join()}) VALUES (${values.join()})`);
    for (const row of rows) insert.run(row);
    this.history
      .prepare("DELETE FROM swaps WHERE id <= :id OR at < :at")
      .run({ id: this.lastId - KEPT_SWAPS, at: Date.now() - KEPT_MS });
  }
}

const toRow = (id: number, swap: Swap): Row => ({
  ...swap,
  id,
  evicted: JSON.stringify(swap.evicted),
  milliseconds: JSON.stringify(swap.milliseconds),
  primed: Number(swap.primed),
  bytesFromDisk: swap.bytesFromDisk ?? null,
  ramHit: swap.ramHit === undefined ? null : Number(swap.ramHit),
  tokensPerSecond: swap.tokensPerSecond ?? null,
});

const fromRow = (row: Row): Swap => ({
  ...(Object.fromEntries(
    Object.entries(row).filter(([key, value]) => key !== "id" && value !== null),
  ) as object as Swap),
  evicted: JSON.parse(String(row.evicted)) as Swap["evicted"],
  milliseconds: JSON.parse(String(row.milliseconds)) as Swap["milliseconds"],
  primed: row.primed === 1,
  ramHit: row.ramHit === null ? undefined : row.ramHit === 1,
});
