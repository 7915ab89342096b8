import { expect, test } from "vitest";
import { formatBytes, formatDuration, parseDuration, parseQuantity } from "./units.ts";

test("quantities are read as Kubernetes reads them", () => {
  expect(["1.5Gi", "1536Mi", "8G", "1k", 4096].map(parseQuantity)).toEqual([1610612736, 1610612736, 8e9, 1000, 4096]);
  for (const text of ["8GB", "8 Gi", "-1Gi", "500m", ""]) expect(() => parseQuantity(text)).toThrow("a size such as");
});

test("durations may have several parts", () => {
  expect(["90s", "1h30m", "500ms", "0.5m", "0s"].map(parseDuration)).toEqual([90_000, 5_400_000, 500, 30_000, 0]);
  for (const text of ["90", "1d", "-1s", ""]) expect(() => parseDuration(text)).toThrow("a duration such as");
});

test("figures are shown in the unit that suits them", () => {
  expect([12, 2048, 7_287_680, 94 * 2 ** 20, 1.5 * 2 ** 30].map(formatBytes)).toEqual([
    "12 B",
    "2 KiB",
    "7 MiB",
    "94 MiB",
    "1.5 GiB",
  ]);
  expect([12.4, 1500, 90_000, 300_000].map(formatDuration)).toEqual(["12ms", "1.5s", "90s", "5m"]);
});
