import { once } from "node:events";
import { connect } from "node:net";
import type { Child } from "../../runtime/children.ts";
import { giveBackPort, LOOPBACK } from "../../runtime/ports.ts";
import { statOf } from "../../runtime/process-table.ts";
import { pause } from "../../runtime/time.ts";
import type { WorkerProcess } from "./engine.ts";
import { Output } from "./output.ts";

const WATCH_MS = 1000;
/** The engine would wait for a stopped worker for ever. */
const MOST_STOPPED_MS = 3000;

/** One ggml-rpc-server. */
export class LlamaWorker implements WorkerProcess {
  readonly group: number | undefined;
  readonly ended: Promise<string>;
  readonly listening: Promise<number>;
  private hasEnded = false;
  private stoppedMs = 0;

  constructor(
    private readonly child: Child,
    port: number,
  ) {
    this.group = child.pid;
    const output: Output = new Output(child, (line) => {
      if (!/^(ggml_backend_load|load_backend)|client connection/i.test(line)) output.keep(line);
    });
    const watch = setInterval(() => this.endIfStopped(), WATCH_MS);
    this.ended = child.ended.then(async (how) => {
      this.hasEnded = true;
      clearInterval(watch);
      giveBackPort(port);
      return `Its worker ${this.stoppedMs >= MOST_STOPPED_MS ? "was frozen, and has been ended" : how}.${await output.quote()}`;
    });
    this.listening = new Promise((resolve) => void this.knock(port).then((isOpen) => isOpen && resolve(port)));
  }

  kill(): void {
    this.child.signal("SIGKILL");
  }

  /** It logs nothing once it listens. It has no client yet, so a connection does no harm. */
  private async knock(port: number): Promise<boolean> {
    for (let waitMs = 2; !this.hasEnded; waitMs = Math.min(waitMs * 2, 50)) {
      const socket = connect(port, LOOPBACK);
      const isOpen = await once(socket, "connect").then(Boolean, () => false);
      socket.destroy();
      if (isOpen) return true;
      await pause(waitMs);
    }
    return false;
  }

  private endIfStopped(): void {
    this.stoppedMs = this.group !== undefined && statOf(this.group)?.isStopped ? this.stoppedMs + WATCH_MS : 0;
    if (this.stoppedMs >= MOST_STOPPED_MS) this.kill();
  }
}
