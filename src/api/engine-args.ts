import { z } from "zod";
import { patterned } from "./fields.ts";

/** llama-server's flags that read no file, open no socket and change no model's memory. */
export const ALLOWED_FLAGS = [
  // Defaults for sampling, which a request may override.
  ...["seed", "temp", "top-k", "top-p", "min-p", "typical", "repeat-last-n", "repeat-penalty"],
  ...["presence-penalty", "frequency-penalty", "dry-multiplier", "dry-base", "dry-allowed-length", "n-predict"],
  // Context extension.
  ...["rope-scaling", "rope-scale", "rope-freq-base", "rope-freq-scale", "yarn-orig-ctx"],
  // Templates and reasoning.
  ...["jinja", "no-jinja", "chat-template", "reasoning", "reasoning-format", "reasoning-budget"],
  // Loading.
  "direct-io",
].map((name) => `--${name}`);

/** Newer builds spell --direct-io so. The other modes lock or copy memory, so this one passes only as a single item. */
export const DIRECT_LOAD_MODE = ["--load-mode", "dio"] as const;

/** A number or a plain word, so never a path, a URL or another flag. */
const VALUE = "(-?[0-9.]+(e-?[0-9]+)?|[a-z][a-z0-9_.-]*)";
const ARGUMENT = new RegExp(
  `^((${ALLOWED_FLAGS.join("|")})([ =]${VALUE})?|${DIRECT_LOAD_MODE.join("[ =]")}|${VALUE})$`,
);

export const engineArgsSchema = z
  .array(
    patterned(
      ARGUMENT,
      `a number, a plain word, or one of ${ALLOWED_FLAGS.join(", ")}, ${DIRECT_LOAD_MODE.join("=")}`,
      64,
    ),
  )
  .max(64);

/** People write `--temp 0.7` and `--temp=0.7` as one item, and llama-server takes neither. */
export const splitArguments = (args: readonly string[] = []): string[] => args.flatMap((item) => item.split(/[ =]/));

export const usesDirectIo = (args: readonly string[] = []): boolean =>
  splitArguments(args).some((arg) => arg === "--direct-io" || arg === DIRECT_LOAD_MODE[0]);
