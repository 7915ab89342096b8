// Made-up clusters for the tests of moves.
import { wholeHome } from "../../src/planner/charges.ts";
import { sizeFor } from "../../src/gguf/sizing.ts";
import { anatomyOf, specOf } from "./fleets.ts";

/** About 7 GiB: a device of 10 GiB is one slot. */
export const SIZING = sizeFor(anatomyOf([2.5, 2.5], { outputGiB: 0.5 }), specOf());
export const SLOT_GIB = 10;
export const HAS_FILES = { sizing: SIZING, hasFiles: true };

export const homeOn = (spot) => wholeHome(SIZING.footprint, ...spot.split("/"));

/** `rest` is that of its first home, and `on` are the nodes that have its files. */
export const poolModel = (key, spots, { rest, on = ["a", "b"], spec, ...more } = {}) => ({
  key,
  name: `default/${key}`,
  seniority: key,
  spec: specOf(spec),
  homes: [spots].flat().map(homeOn),
  findings: new Map(on.map((name) => [name, HAS_FILES])),
  restSeconds: new Map(rest === undefined ? [] : [[[spots].flat()[0], rest]]),
  ...more,
});
