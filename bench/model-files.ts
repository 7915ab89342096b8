import {
  closeSync,
  existsSync,
  fsyncSync,
  linkSync,
  mkdtempSync,
  openSync,
  readFileSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { writeModel } from "../test/support/models.ts";
import { realModel } from "../test/support/real-model.ts";

export const CONTEXT = "8192";

/** Half as much again as Berth's estimate on a CPU, so that two never fit. */
const ROOM_FOR_ONE = { tiny: "180Mi", small: "850Mi", real: "850Mi", "1b": "2900Mi", "8b": "14Gi" };

/** Ollama would take equal files for one model, so each copy has another lowest byte in its last weight. */
async function copyRealModel(path, number) {
  const content = readFileSync(await realModel());
  content[content.length - 4] ^= number;
  writeFileSync(path, content);
}

/** Otherwise the kernel writes the file out during somebody's turn. */
function flush(path) {
  const file = openSync(path, "r");
  fsyncSync(file);
  closeSync(file);
}

/** Models that have the same `seed` give the same answers. */
export async function modelsFor({ shape, count }, { dir, isQuick }) {
  const isReal = shape === "real";
  const models = [];
  for (let number = 1; number <= count; number++) {
    const name = `${shape}-${number}`;
    const path = join(dir, `${name}.gguf`);
    models.push({ name, path, isReal, seed: isReal ? 0 : number, roomForOne: ROOM_FOR_ONE[shape] });
    if (existsSync(path)) continue;
    if (isReal) await copyRealModel(path, number);
    else writeModel(path, shape, number, { largeVocabulary: shape !== "tiny" });
    if (!isQuick) flush(path);
  }
  return models;
}

/** A folder with just these models. They are hard links, so all contenders read the same cached pages. */
export function folderOf(models, { dir }) {
  const folder = mkdtempSync(join(dir, "set-"));
  const fileOf = ({ name }) => join(folder, `${name}.gguf`);
  for (const model of models) linkSync(model.path, fileOf(model));
  return { folder, fileOf };
}
