/** Runs pieces of work one at a time, in the order in which they were handed in. */
export class Turns {
  private last: Promise<unknown> = Promise.resolve();

  /** A failure goes to the caller alone, and the next piece still runs. */
  take<T>(work: () => T | Promise<T>): Promise<T> {
    const done = this.last.then(work);
    this.last = done.catch(() => undefined);
    return done;
  }
}
