import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Child } from "../../runtime/children.ts";
import { pause } from "../../runtime/time.ts";

const KEPT_LINES = 40;
const QUOTED_LINES = 6;

/** The last lines of a process that its owner chose to keep, to explain its end. */
export class Output {
  readonly lines: string[] = [];
  private readonly closed: Promise<unknown>;

  constructor(child: Child, onLine: (line: string) => void) {
    const readers = child.outputs.map((input) => createInterface({ input }).on("line", onLine));
    this.closed = Promise.all(readers.map((reader) => once(reader, "close")));
  }

  keep(line: string): void {
    if (this.lines.push(line.slice(0, 300)) > KEPT_LINES) this.lines.shift();
  }

  /** For a process that has ended. */
  async quote(): Promise<string> {
    await Promise.race([this.closed, pause(200)]);
    const errors = this.lines.filter((line) => /\sE\s|error|failed/i.test(line));
    const lines = (errors.length > 0 ? errors : this.lines).slice(-QUOTED_LINES);
    return lines.length > 0 ? ` Its last output:\n${lines.join("\n")}` : "";
  }
}
