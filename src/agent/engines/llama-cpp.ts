import { join } from "node:path";
import {
  devicesOn,
  engineNames,
  llamaArguments,
  ownArguments,
  projectorEnvironment,
  selectDevices,
  workerArguments,
  workerNodes,
} from "../../llama/arguments.ts";
import type { LlamaBuild } from "../../llama/build.ts";
import type { Child, Children, Command } from "../../runtime/children.ts";
import { freePort, LOOPBACK } from "../../runtime/ports.ts";
import { EngineSocket } from "./engine-socket.ts";
import type { Engine } from "./engine.ts";
import { LlamaServer } from "./llama-server.ts";
import { LlamaWorker } from "./llama-worker.ts";

/** By default OpenMP's threads spin for milliseconds after their work, just when the tunnel needs a core to pass it on. */
const TAKING_TURNS = { GOMP_SPINCOUNT: "10000" };

/**
 * A primed engine takes over the huge pages of its victim at once. A plain start wants them later, when a virtual
 * machine may have handed them back to its host, and would take twice as long.
 */
const SMALL_PAGES = { GLIBC_TUNABLES: undefined };

/** `selectors` are those of the node's GPUs. */
export function llamaCppEngine(build: LlamaBuild, children: Children, selectors: Record<string, string>): Engine {
  const { version, program, flags, workerProgram } = build;
  const spawn = (command: Command, env: NodeJS.ProcessEnv): Child =>
    children.spawn(command, {
      cwd: build.workDir,
      env: { ...build.environment, ...env },
      stdio: ["ignore", "pipe", "pipe"],
    });
  let started = 0;
  return {
    name: "LlamaCpp",
    version,
    program,
    flags,
    workerProgram,
    knowsFamily: (family) => build.knowsFamily(family),
    traits: () => build.traits(),
    kvScale: (path, shape, settings) => build.kvScale(path, shape, settings),

    start(launch, workerOf) {
      // A socket in a private folder: no other user can reach the engine. Its file would block a second bind.
      const socket = join(children.scratchDir, `${++started}.sock`);
      const { home } = launch;
      const { nameOf, env } = selectDevices(devicesOn(home, home.head), selectors);
      const args = [
        ...llamaArguments(launch, { flags, nameOf, workerOf }),
        ...["--alias", launch.name, "--host", socket, "--no-warmup"],
        ...(flags.has("--no-webui") ? ["--no-webui"] : []),
        ...(launch.slotsDir ? ["--slot-save-path", launch.slotsDir] : []),
        // Priming and the slots need lines that are logged only at this level.
        ...["--verbosity", "4"],
        // Last, so that a flag without its value cannot swallow one of the above.
        ...ownArguments(launch.args, flags),
      ];
      const child = spawn([program, ...args], {
        ...env,
        ...(!launch.isPrimed && SMALL_PAGES),
        ...projectorEnvironment(launch, { nameOf }),
        ...(workerNodes(home).length > 0 && TAKING_TURNS),
      });
      return new LlamaServer(child, new EngineSocket(socket), launch, engineNames(home, { nameOf }));
    },

    async startWorker(devices, cacheDir) {
      const [{ nameOf, env }, port] = [selectDevices(devices, selectors), await freePort()];
      const args = [...workerArguments(devices.map(nameOf), LOOPBACK, port), ...(cacheDir ? ["--cache"] : [])];
      return new LlamaWorker(
        spawn([workerProgram ?? "", ...args], { ...env, ...TAKING_TURNS, LLAMA_CACHE: cacheDir }),
        port,
      );
    },
  };
}
