import { expect, test } from "vitest";
import { Journal } from "./journal.ts";

test.each([
  ["a warm file and few reads are a hit", 20, 0, 0, { ramHit: true, bytesFromDisk: 20 }],
  ["what was read ahead counts", 20, 900, 1000, { ramHit: false, bytesFromDisk: 920 }],
  ["a cold file of which no reads show is not measured", 0, 0, 1000, {}],
  ["nor is it when the engine read a little from another disk", 20, 0, 1000, {}],
  ["nor is any load where the system counts nothing", null, 0, 0, {}],
])("%s", (_what, engineBytes, diskBytes, missingBytes, expected) => {
  const journal = new Journal({}, 1000, {
    swaps: { record: () => undefined },
    countTokens: () => undefined,
    takeReadAheadBytes: () => ({ diskBytes, missingBytes }),
  });
  journal.loaded({}, engineBytes, 0);
  const { ramHit, bytesFromDisk } = journal.swap;
  expect({ ramHit, bytesFromDisk }).toEqual(expected);
});
