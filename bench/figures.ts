import { sum } from "../src/api/units.ts";

export function median(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

export const mean = (samples) => sum(samples, (sample) => sample) / samples.length;

export const largest = (samples) => (samples.length > 0 ? Math.max(...samples) : NaN);

export const NOT_MEASURED = "–";

export function show(figure) {
  if (!Number.isFinite(figure)) return NOT_MEASURED;
  return figure.toFixed(Math.abs(figure) < 10 ? 2 : Math.abs(figure) < 100 ? 1 : 0);
}

export const markdownTable = (titles, rows) =>
  [titles, titles.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`);
