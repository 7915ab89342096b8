import { expect, test } from "vitest";
import { engineArgsSchema, splitArguments, usesDirectIo } from "../api/engine-args.ts";
import { ownArguments } from "./arguments.ts";

test.each(["--direct-io", "--load-mode=dio", "--load-mode dio"])("%s is spelled as each build takes it", (item) => {
  const args = engineArgsSchema.parse([item, "--temp=0.5"]);
  const forBuild = (flag) => ownArguments(splitArguments(args), new Set([flag])).join(" ");
  expect(usesDirectIo(args)).toBe(true);
  expect(forBuild("--direct-io")).toBe("--direct-io --temp 0.5");
  expect(forBuild("--load-mode")).toBe("--load-mode dio --temp 0.5");
});

test.each([[["--load-mode=mlock"]], [["--load-mode", "mlock"]]])(
  "%j, which would change its memory, is refused",
  (args) => {
    expect(engineArgsSchema.safeParse(args).success).toBe(false);
  },
);
