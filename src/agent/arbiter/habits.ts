const HALF_LIFE_MS = 6 * 3_600_000;
/** Requests for one model that are closer than this, with no other between them, are one turn. */
const TURN_GAP_MS = 60_000;
/** What is left of a model's record of successors each time that it gains one. */
const SUCCESSOR_DECAY = 0.8;
const LEAST_SUCCESSOR_WEIGHT = 0.01;

interface Habit {
  lastAskedAt: number;
  /** As of `lastAskedAt`. */
  turns: number;
  successors: Map<string, number>;
}

/** What the order of past requests says of the next ones. Times are those of `performance.now()`. */
export class Habits {
  private readonly habits = new Map<string, Habit>();
  private latest?: Habit;

  note(id: string, at: number): void {
    const habit = this.habits.get(id) ?? { lastAskedAt: -Infinity, turns: 0, successors: new Map<string, number>() };
    this.habits.set(id, habit);
    const isNewTurn = habit !== this.latest || at - habit.lastAskedAt > TURN_GAP_MS;
    habit.turns = this.frequencyOf(id, at) + Number(isNewTurn);
    habit.lastAskedAt = at;
    if (this.latest && habit !== this.latest) addSuccessor(this.latest.successors, id);
    this.latest = habit;
  }

  forget(id: string): void {
    this.habits.delete(id);
  }

  lastAskedAt(id: string): number {
    return this.habits.get(id)?.lastAskedAt ?? -Infinity;
  }

  /** Its turns so far, where each counts half as much for every six hours that have passed since. */
  frequencyOf(id: string, now: number): number {
    const habit = this.habits.get(id);
    return habit ? habit.turns * 0.5 ** (Math.max(0, now - habit.lastAskedAt) / HALF_LIFE_MS) : 0;
  }

  /** Higher for a model that is likelier to be asked for next. Having followed the latest one outweighs frequency. */
  oddsOf(id: string, now: number): number {
    const frequency = this.frequencyOf(id, now);
    return (this.latest?.successors.get(id) ?? 0) + (0.5 * frequency) / (frequency + 10);
  }
}

function addSuccessor(successors: Map<string, number>, id: string): void {
  for (const [other, weight] of successors) {
    if (weight < LEAST_SUCCESSOR_WEIGHT) successors.delete(other);
    else successors.set(other, weight * SUCCESSOR_DECAY);
  }
  successors.set(id, (successors.get(id) ?? 0) + 1);
}
