import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { inRepo } from "./programs.ts";

/**
 * Times the copy of a file's bytes to a card: `{ openMs, pageableMs, pinnedMs }`. It runs in a process of its own,
 * which leaves nothing on the card, and can be ended if the driver blocks.
 */
export async function timeBareCopy(card, path, timeoutMs = 120_000) {
  const args = ["--import", "tsx", inRepo("test/support/copy-to-card.ts"), path];
  const options = { cwd: inRepo(""), env: { ...process.env, ...card.env }, timeout: timeoutMs, killSignal: "SIGKILL" };
  const { stdout } = await promisify(execFile)(process.execPath, args, options).catch((cause) => {
    throw new Error(cause.killed ? `The driver did not answer in ${timeoutMs} ms.` : cause.stderr.trim(), { cause });
  });
  return JSON.parse(stdout);
}
