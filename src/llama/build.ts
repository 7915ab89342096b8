import { execFile } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { delimiter, dirname, isAbsolute, join } from "node:path";
import { promisify } from "node:util";
import { messageOf } from "../api/errors.ts";
import { MiB } from "../api/units.ts";
import { emptyModel } from "../gguf/probes.ts";
import type { BuildTraits, Shape } from "../gguf/shape.ts";
import { dryRunSettings, kvScaleFrom, type RunSettings } from "../gguf/sizing.ts";
import { findIn, findOnPath } from "../runtime/programs.ts";
import { contextArguments } from "./arguments.ts";

export interface ListedDevice {
  name: string;
  description: string;
  totalBytes: number;
  freeBytes: number;
}

/** What the loader and the GPU drivers read. The rest stays out: `LLAMA_ARG_*` would fill flags, and some run shells. */
const INHERITED =
  /^(PATH|HOME|TMPDIR|(DY)?LD_LIBRARY_PATH|(GGML|CUDA|NVIDIA|VK|RADV|MESA|HIP|HSA|ROCR|ROCM|ONEAPI|SYCL|ZES|OMP|MKL|XDG)_.*)$/;

/** The earliest build that has been measured to be lean. */
const LEAN_FROM_BUILD = 11_669;

const engineEnvironment = (program: string, env: NodeJS.ProcessEnv): NodeJS.ProcessEnv => ({
  ...Object.fromEntries(Object.entries(env).filter(([name]) => INHERITED.test(name))),
  // Upstream's images keep the libraries beside the program, and count on that being the working directory.
  ...(isAbsolute(program) && {
    LD_LIBRARY_PATH: [env.LD_LIBRARY_PATH, dirname(program)].filter(Boolean).join(delimiter),
  }),
  // Huge pages make clearing the KV cache, and freeing it, several times faster.
  GLIBC_TUNABLES: "glibc.malloc.hugetlb=1",
  // RDMA would go round the tunnel.
  GGML_RPC_NO_RDMA: "1",
});

/** One llama-server binary. Flags drift between builds and an unknown one is fatal, so each is asked what it takes. */
export class LlamaBuild {
  version = "";
  readonly environment: NodeJS.ProcessEnv;
  flags: ReadonlySet<string> = new Set();
  /** The RPC worker beside it. Absent if the build cannot split a model over machines. */
  workerProgram?: string;
  private readonly families = new Map<string, Promise<boolean>>();
  private knownTraits?: Promise<BuildTraits>;
  private listing?: Promise<ListedDevice[]>;

  private constructor(
    readonly program: string,
    /** Holds no library: ggml loads backends from the working directory. */
    readonly workDir: string,
  ) {
    this.environment = engineEnvironment(program, process.env);
  }

  static async inspect(program: string, workDir: string): Promise<LlamaBuild> {
    const build = new LlamaBuild(program, workDir);
    const [help, version] = await Promise.all([build.ask("--help"), build.ask("--version")]);
    const flagColumns = help.match(/^-[\w-]+(,\s+-[\w-]+)*/gm) ?? [];
    build.flags = new Set(flagColumns.flatMap((column) => column.split(/,\s+/)));
    build.version = /^version: (.*)$/m.exec(version)?.[1] ?? "unknown";
    if (build.flags.has("--rpc")) build.workerProgram = build.sibling("ggml-rpc-server") ?? build.sibling("rpc-server");
    return build;
  }

  /** The GPUs that it sees. Callers at the same moment share one run. */
  listDevices(): Promise<ListedDevice[]> {
    return (this.listing ??= this.ask("--list-devices")
      .then(parseDeviceList)
      .finally(() => (this.listing = undefined)));
  }

  traits(): Promise<BuildTraits> {
    const isLean = Number(/\bbuild (\d+)/.exec(this.version)?.[1]) >= LEAN_FROM_BUILD;
    return (this.knownTraits ??= this.ask("--list-devices").then(
      (output) => ({ hasBlas: /^\s+BLAS:/m.test(output), isLean }),
      () => ({ hasBlas: true, isLean }),
    ));
  }

  /** No flag lists the architectures, so the build is shown a file that has nothing else, and its refusal is read. */
  knowsFamily(family: string): Promise<boolean> {
    const probe = async (): Promise<boolean> => {
      const path = join(this.workDir, `family-${this.families.size}`);
      await writeFile(`${path}.gguf`, emptyModel(family));
      const refusal = await this.ask("--model", `${path}.gguf`, "--host", `${path}.sock`, "--device", "none").catch(
        messageOf,
      );
      return !refusal.includes("unknown model architecture");
    };
    const known = this.families.get(family) ?? probe().catch(() => true);
    this.families.set(family, known);
    return known;
  }

  /** The KV cache that its dry run finds, over the estimate. Undefined if it has none, or that fails. */
  async kvScale(path: string, shape: Shape, settings: RunSettings): Promise<number | undefined> {
    const program = this.sibling("llama-fit-params");
    const dry = dryRunSettings(shape, settings);
    const args = ["--model", path, "--device", "none", ...contextArguments(shape, dry), "--fit-print", "on"];
    const output = program && (await this.run(program, args).catch(() => undefined));
    const contextMiB = /^Host \d+ (\d+) \d+/m.exec(output ?? "")?.[1];
    return contextMiB === undefined ? undefined : kvScaleFrom(Number(contextMiB) * MiB, shape, dry);
  }

  private sibling(name: string): string | undefined {
    return isAbsolute(this.program) ? findIn([dirname(this.program)], name) : findOnPath(name);
  }

  private ask(...args: string[]): Promise<string> {
    return this.run(this.program, args);
  }

  private async run(program: string, args: string[]): Promise<string> {
    const options = {
      cwd: this.workDir,
      env: this.environment,
      timeout: 60_000,
      killSignal: "SIGKILL" as const,
    };
    try {
      const { stdout, stderr } = await promisify(execFile)(program, args, options);
      return `${stdout}\n${stderr}`;
    } catch (error) {
      throw new Error(`${program} cannot be run: ${messageOf(error)}`, { cause: error });
    }
  }
}

/** Rows with no memory, such as BLAS, are not GPUs. */
export const parseDeviceList = (output: string): ListedDevice[] =>
  [...output.matchAll(/^\s+(\S+): (.*) \((\d+) MiB, (\d+) MiB free\)$/gm)]
    .map(([, name = "", description = "", total, free]) => ({
      name,
      description,
      totalBytes: Number(total) * MiB,
      freeBytes: Number(free) * MiB,
    }))
    .filter(({ totalBytes }) => totalBytes > 0);
