import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inRepo } from "../support/programs.ts";

export const STAND_IN_ENGINE = ["--llama-cpp", inRepo("test/stand-ins"), "--max-primed", "0"];

/** Places a model whose stand-in engine follows `script`. Each of its tokens is its name. */
export async function placeScripted(berth, name, script = {}, spec = {}) {
  const path = join(berth.modelsDir, `${name}.gguf`);
  const rescript = (next) => writeFileSync(`${path}.script`, JSON.stringify(next));
  rescript(script);
  await berth.place(name, { source: berth.generate(name), ...spec });
  const events = (wanted) => {
    const lines = existsSync(`${path}.events`) ? readFileSync(`${path}.events`, "utf8").split("\n").slice(0, -1) : [];
    return lines.map((line) => JSON.parse(line)).filter(({ event }) => event === wanted);
  };
  return { rescript, events };
}
