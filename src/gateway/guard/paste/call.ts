import { BerthError } from "../../../api/errors.ts";

/** One argument. If only running the code would tell its value, `text` has the source of the part in doubt. */
export interface Word {
  text: string;
  isKnown: boolean;
}

/** What a shell or a container sets for the program. An absent limit is not set by the paste. */
export interface Surroundings {
  env: Map<string, Word>;
  /** Null if it is set to something unknown. */
  lockableBytes?: number | null;
  memoryLimitBytes?: number;
  container?: { mounts: { host: string; inside: string }[]; hasGpus: boolean };
}

/** One start of llama.cpp. Python's arguments are given as the flags that mean the same. */
export interface Call extends Surroundings {
  program: "server" | "cli" | "python";
  args: Word[];
}

export const MAX_PASTE_LENGTH = 32_768;
const MAX_DEPTH = 100;

export const known = (text: string): Word => ({ text, isKnown: true });
export const unknown = (text: string): Word => ({ text, isKnown: false });

export const badPaste = (problem: string): BerthError => new BerthError("invalid_request", `code_content ${problem}`);

export function checkDepth(depth: number): void {
  if (depth > MAX_DEPTH) throw badPaste(`is nested more than ${MAX_DEPTH} deep. Paste only what starts the model.`);
}

/** A few lines that each double a variable would otherwise fill the memory. */
export function checkLength(length: number): void {
  if (length > MAX_PASTE_LENGTH)
    throw badPaste(`comes to more than ${MAX_PASTE_LENGTH} characters. Paste only what starts the model.`);
}

export function joinWords(words: readonly Word[], separator = ""): Word {
  checkLength(words.reduce((length, { text }) => length + text.length + separator.length, 0));
  return { text: words.map(({ text }) => text).join(separator), isKnown: words.every(({ isKnown }) => isKnown) };
}

/** Reads code that may or may not run. What it assigns holds inside it, and is in doubt afterwards. */
export function inBranch<T>(variables: Map<string, T>, doubt: (name: string) => T, read: () => void): void {
  const before = new Map(variables);
  read();
  for (const [name, value] of variables) if (before.get(name) !== value) variables.set(name, doubt(name));
}

/** Undefined for an operator that is not understood. Python and the shell differ only in division. */
export function calculate(left: number, operator: string, right: number): number | undefined {
  const results: Record<string, number> = {
    "+": left + right,
    "-": left - right,
    "*": left * right,
    "/": left / right,
    "//": Math.floor(left / right),
    "**": left ** right,
    "<<": left * 2 ** right,
  };
  return Number.isFinite(results[operator]) ? results[operator] : undefined;
}

export const lineAt = (source: string, position: number): number => source.slice(0, position).split("\n").length;
