import { accessSync, constants, statSync } from "node:fs";
import { delimiter, resolve } from "node:path";

export function findIn(dirs: readonly string[], program: string): string | undefined {
  return dirs.map((dir) => resolve(dir, program)).find(isProgram);
}

export const findOnPath = (program: string): string | undefined =>
  findIn((process.env.PATH ?? "").split(delimiter).filter(Boolean), program);

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
