import { execFileSync } from "node:child_process";
import { statfsSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { findOnPath } from "../../src/runtime/programs.ts";

const TMPFS = 0x01021994;

/** These work through coreutils and util-linux, so that they share no code with what they check. */
export const canDropPages =
  process.platform === "linux" && statfsSync(tmpdir()).type !== TMPFS && findOnPath("fincore") !== undefined;

/** Drops one file's pages, from an offset to its end. */
export function dropPages(path, fromBytes = 0) {
  execFileSync("sync", [path]);
  execFileSync("dd", [`if=${path}`, "iflag=nocache,skip_bytes", `skip=${fromBytes}`, "count=0", "status=none"]);
}

export const cachedBytes = (path) =>
  Math.min(statSync(path).size, Number(execFileSync("fincore", ["--bytes", "--noheadings", "--output=RES", path])));

export const cachedShare = (path) => cachedBytes(path) / statSync(path).size;
