import { renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import Database from "libsql";
import { codeOf } from "../../api/errors.ts";
import type { Logger } from "../../runtime/log.ts";

export type History = Database.Database;

/** Each brings the format from its own index to the next version. One that has been released is never edited. */
const MIGRATIONS = [
  `CREATE TABLE swaps (
    id INTEGER PRIMARY KEY, at INTEGER NOT NULL, uid TEXT NOT NULL, model TEXT NOT NULL, home TEXT NOT NULL,
    device TEXT NOT NULL, cause TEXT NOT NULL, evicted TEXT NOT NULL, milliseconds TEXT NOT NULL,
    primed INTEGER NOT NULL, bytesFromDisk INTEGER, ramHit INTEGER, restoredTokens INTEGER NOT NULL,
    reusedTokens INTEGER NOT NULL, tokensPerSecond REAL
  ) STRICT;
  CREATE INDEX swaps_by_model ON swaps (uid, id);`,
];

class NewerFormat extends Error {}

/** The agent's SQLite file. No fault in it stops the agent from serving, except that a newer Berth wrote it. */
export function openHistory(stateDir: string, log: Logger): History {
  const path = join(stateDir, "history.db");
  try {
    return openMending(path, log);
  } catch (error) {
    if (error instanceof NewerFormat) throw error;
    log.error({ err: error, path }, "the history cannot be opened, and is kept in memory until the agent restarts");
    return open(":memory:");
  }
}

function openMending(path: string, log: Logger): History {
  try {
    return open(path);
  } catch (error) {
    if (!/^SQLITE_(CORRUPT|NOTADB)/.test(String(codeOf(error)))) throw error;
    log.error({ err: error, keptAs: `${path}.damaged` }, "the history is damaged, and starts again");
    renameSync(path, `${path}.damaged`);
    for (const suffix of ["-wal", "-shm"]) rmSync(path + suffix, { force: true });
    return open(path);
  }
}

function open(path: string): History {
  const database = new Database(path);
  try {
    migrate(database, path);
    return database;
  } catch (error) {
    database.close();
    throw error;
  }
}

function migrate(database: History, path: string): void {
  const [version] = database.prepare("PRAGMA user_version").raw().get() as [number];
  if (version > MIGRATIONS.length) {
    throw new NewerFormat(
      `${path} has format version ${version}, and this Berth reads up to ${MIGRATIONS.length}. Upgrade Berth.`,
    );
  }
  // Calls block the event loop. In this mode a write waits for the disk only at a checkpoint.
  database.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL");
  const [verdict] = database.prepare("PRAGMA quick_check(1)").raw().get() as [string];
  if (verdict !== "ok") throw Object.assign(new Error(verdict), { code: "SQLITE_CORRUPT" });
  for (const [index, migration] of MIGRATIONS.entries())
    if (index >= version) database.exec(`BEGIN; ${migration} PRAGMA user_version = ${index + 1}; COMMIT`);
}
