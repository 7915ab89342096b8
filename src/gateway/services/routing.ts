import { orderBy } from "../../api/collections.ts";
import { homeKey, homesOf, type Home, type ModelPlacement } from "../../api/model-placement.ts";
import type { Question } from "./inference.ts";

/** Chooses among a model's homes. */
export class Router {
  private readonly inFlight = new Map<string, number>();

  /** The homes to try, the best first. */
  homesFor(placement: ModelPlacement, question: Question): Home[] {
    void question;
    return homesOf(placement).toSorted(orderBy((home) => this.inFlight.get(idOf(placement, home)) ?? 0));
  }

  /** Counts a request as in flight until the returned function is called. */
  dispatch(placement: ModelPlacement, home: Home, question: Question): () => void {
    void question;
    const id = idOf(placement, home);
    const add = (change: number): void => {
      const count = (this.inFlight.get(id) ?? 0) + change;
      if (count > 0) this.inFlight.set(id, count);
      else this.inFlight.delete(id);
    };
    add(1);
    return () => add(-1);
  }
}

const idOf = ({ metadata }: ModelPlacement, home: Home): string => `${metadata.uid} ${homeKey(home)}`;
