// A target's `judge` takes the result of one Berth and the results of all contenders, by id.
// It gives the figure as text and whether it is enough, or nothing if a contender that it needs was not run.
import { show } from "./figures.ts";

export const ROUTER = { id: "router", name: "the router" };
export const TUNED_ROUTER = { id: "tuned", name: "the tuned router" };

/** `timeOf` gives a time from a result. */
export const fasterThan = (peer, factor, timeOf) => ({
  title: factor === 1 ? `not slower than ${peer.name}` : `${factor}× faster than ${peer.name}`,
  judge(ours, all) {
    if (!all.has(peer.id)) return undefined;
    const speedUp = timeOf(all.get(peer.id)) / timeOf(ours);
    return { text: `${speedUp.toFixed(2)}×`, isMet: speedUp >= factor };
  },
});

export const atMost = (title, limit, unit, figureOf) => ({
  title,
  judge: (ours) => ({ text: `${show(figureOf(ours))} ${unit}`, isMet: figureOf(ours) <= limit }),
});

export const NONE_FAILED = {
  title: "none failed",
  judge: ({ failures }) => ({ text: `${failures.length} failed`, isMet: failures.length === 0 }),
};
