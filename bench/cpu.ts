import { statSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { formatBytes, MiB } from "../src/api/units.ts";
import { descendantsOf } from "../test/support/processes.ts";

/** What the benchmark does differently on a CPU. Its counterpart is gpu.ts. */
export const CPU = {
  description: `${cpus().length} × ${cpus()[0].model}, ${formatBytes(totalmem())}`,
  otherBerth: { id: "unprimed", name: "Berth, no priming", flags: ["--max-primed", "0"] },
  // A build for a GPU would otherwise use one that is there.
  engineFlags: ["--device", "none"],
  berthFlags: ([{ roomForOne }]) => ["--device-memory", roomForOne],

  /** Gives the check that exactly one process is large enough for a model, has this one, and is too small for two. */
  watch: async () => async (server, model) => {
    const modelBytes = statSync(model.path).size;
    const holders = descendantsOf(server.pid).filter(({ bytes }) => bytes > 0.75 * modelBytes);
    if (holders.length !== 1) throw new Error(`${holders.length} processes were large enough to hold a model.`);
    const [{ bytes, command }] = holders;
    if (bytes > 2 * modelBytes + 128 * MiB) throw new Error("The engine was large enough to hold two models.");
    if (!command.includes(server.fileOf(model))) throw new Error(`The engine did not have the file of ${model.name}.`);
  },
};
