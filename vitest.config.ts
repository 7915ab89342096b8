import { defineConfig } from "vitest/config";

// These start real clusters and engines, so their files take turns.
const withRealParts = (name: string, slowness = 1) => ({
  test: {
    name,
    include: [`test/${name}/**/*.test.ts`],
    fileParallelism: false,
    testTimeout: 90_000 * slowness,
    hookTimeout: 600_000,
    expect: { poll: { timeout: 15_000 * slowness, interval: 50 * slowness } },
  },
});

export default defineConfig({
  test: {
    projects: [
      { test: { name: "unit", include: ["src/**/*.test.ts", "test/*.test.ts"], testTimeout: 30_000 } },
      withRealParts("e2e"),
      withRealParts("slow"),
      withRealParts("gpu"),
      withRealParts("cluster", 6),
    ],
  },
});
