import fc from "fast-check";
import { expect, test } from "vitest";
import { ALLOWED_FLAGS, engineArgsSchema, splitArguments } from "./engine-args.ts";

test.each([[["--temp", "0.7"]], [["--temp=0.7"]], [["--temp 0.7"]]])(
  "%j reaches the engine as a flag and its value",
  (args) => {
    expect(splitArguments(engineArgsSchema.parse(args))).toEqual(["--temp", "0.7"]);
  },
);

test("whatever passes gives the engine no other flag, no path and no URL", () => {
  const piece = fc.constantFrom(
    "--temp",
    "--jinja",
    "--tools",
    "-m",
    "-file",
    "-",
    "=",
    " ",
    "\n",
    "/",
    "..",
    ":",
    "1",
    "all",
    "_",
  );
  const item = fc.array(piece, { minLength: 1, maxLength: 4 }).map((pieces) => pieces.join(""));
  fc.assert(
    fc.property(item, (text) => {
      if (!engineArgsSchema.safeParse([text]).success) return;
      for (const arg of splitArguments([text]))
        if (!ALLOWED_FLAGS.includes(arg)) expect(arg).not.toMatch(/^-[^\d.]|[/:\s]/);
    }),
    { seed: 1, numRuns: 5000 },
  );
});
