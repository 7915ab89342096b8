// A measurement is `{ workload, results, floor }`, with the results by contender's id.
import { groupBy } from "../src/api/collections.ts";
import { markdownTable, median, NOT_MEASURED, show } from "./figures.ts";

export const formatFigure = ({ of, format = show }, result) => format(of(result));

const failed = ({ failures }) => (failures.length > 0 ? ` (${failures.length} failed)` : "");

function figuresTable(measurements, contenders) {
  const rows = measurements.flatMap(({ workload, results }) =>
    workload.figures.map((figure, index) => [
      index === 0 ? workload.title : "",
      figure.title,
      ...contenders
        .map(({ id }) => results.get(id))
        .map((result) => (result ? formatFigure(figure, result) + (index === 0 ? failed(result) : "") : NOT_MEASURED)),
    ]),
  );
  return [["workload", "figure", ...contenders.map(({ name }) => name)], rows];
}

/** A failed request misses every target of its workload. */
function verdictOf(target, ours, results) {
  const verdict = ours && target.judge(ours, results);
  if (!verdict) return NOT_MEASURED;
  const isMet = verdict.isMet && ours.failures.length === 0;
  return `${verdict.text}${verdict.isMet ? failed(ours) : ""}: ${isMet ? "met" : "MISSED"}`;
}

function targetsTable(measurements, berths) {
  const rows = measurements.flatMap(({ workload, results }) =>
    workload.targets.map((target, index) => [
      index === 0 ? workload.title : "",
      target.title,
      ...berths.map(({ id }) => verdictOf(target, results.get(id), results)),
    ]),
  );
  return [["workload", "target", ...berths.map(({ name }) => name)], rows];
}

function profileTable(measurements, berths) {
  const profiles = measurements
    .flatMap(({ workload, results }) =>
      berths.map(({ id, name }) => ({ titles: [workload.title, name], swaps: results.get(id)?.profile ?? [] })),
    )
    .filter(({ swaps }) => swaps.length > 0);
  const phases = Object.keys(profiles[0]?.swaps[0].milliseconds ?? {});
  const rows = profiles.map(({ titles, swaps }) => [
    ...titles,
    `${swaps.filter(({ primed }) => primed).length} of ${swaps.length}`,
    ...phases.map((phase) => show(median(swaps.map(({ milliseconds }) => milliseconds[phase])))),
    show(median(swaps.map(({ firstTokenMs, milliseconds }) => firstTokenMs - milliseconds.total))),
  ]);
  return [["ms of a swap, median", "", "primed", ...phases, "prompt and hops"], rows];
}

function floorsTable(measurements) {
  const rows = measurements.flatMap(({ workload, floor }) =>
    floor ? [[workload.title, show(floor.pinnedMs), show(floor.pageableMs)]] : [],
  );
  return [["ms to copy the file's bytes to the card", "from pinned RAM", "from pageable RAM"], rows];
}

export const failureNotes = (measurements, contenders) =>
  measurements.flatMap(({ workload, results }) =>
    contenders.flatMap(({ id, name }) =>
      [...groupBy(results.get(id)?.failures ?? [], (message) => message.slice(0, 200))].map(
        ([message, { length }]) => `${workload.id}, ${name}, ${length} failed: ${message}`,
      ),
    ),
  );

/** Markdown tables, each a list of lines. */
export function workloadTables(measurements, contenders) {
  const berths = contenders.filter(({ isBerth }) => isBerth);
  return [
    figuresTable(measurements, contenders),
    targetsTable(measurements, berths),
    profileTable(measurements, berths),
    floorsTable(measurements),
  ].flatMap(([titles, rows]) => (rows.length > 0 ? [markdownTable(titles, rows)] : []));
}
