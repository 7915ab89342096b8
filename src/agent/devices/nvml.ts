import { promisify } from "node:util";
import type Koffi from "koffi";
import type { Reading } from "./device.ts";

export interface NvidiaGpu {
  index: number;
  uuid: string;
  name: string;
}

// Sizes and offsets are those of nvml.h.
const MEMORY_V2 = { bytes: 40, version: 0x02000028, total: 8, reserved: 16, free: 24 };
const PROCESS_INFO = { bytes: 24, pid: 0, usedGpuMemory: 8 };
const TEXT_BYTES = 96;
const MAX_PROCESSES = 1024;
const VALUE_NOT_AVAILABLE = 2n ** 64n - 1n;

const PROTOTYPES = {
  init: "int nvmlInit_v2()",
  count: "int nvmlDeviceGetCount_v2(void *count)",
  byIndex: "int nvmlDeviceGetHandleByIndex_v2(unsigned int index, void *device)",
  byUuid: "int nvmlDeviceGetHandleByUUID(const char *uuid, void *device)",
  uuid: "int nvmlDeviceGetUUID(uint64_t device, void *text, unsigned int length)",
  name: "int nvmlDeviceGetName(uint64_t device, void *text, unsigned int length)",
  memory: "int nvmlDeviceGetMemoryInfo_v2(uint64_t device, void *memory)",
  compute: "int nvmlDeviceGetComputeRunningProcesses_v3(uint64_t device, void *count, void *infos)",
  graphics: "int nvmlDeviceGetGraphicsRunningProcesses_v3(uint64_t device, void *count, void *infos)",
} as const;

export const NOT_SUPPORTED = 3;

export class NvmlError extends Error {
  constructor(
    readonly code: number,
    description: string,
  ) {
    super(`NVML answers "${description}" (code ${code}).`);
  }
}

type Name = keyof typeof PROTOTYPES;
type NvmlFunction = (...args: unknown[]) => Promise<unknown>;
type Library = ReturnType<typeof Koffi.load>;

/** NVIDIA's management library. Calls run off the event loop, since the driver may block. Nothing here changes a card. */
export class Nvml {
  private readonly functions = new Map<Name, NvmlFunction>();
  private readonly describe: (code: unknown) => unknown;

  private constructor(library: Library) {
    this.describe = library.func("const char *nvmlErrorString(int code)");
    for (const [name, prototype] of Object.entries(PROTOTYPES)) {
      this.functions.set(name as Name, promisify(library.func(prototype).async) as NvmlFunction);
    }
  }

  /** Undefined if the machine has no NVIDIA library. Fails if it has one that does not work. */
  static async open(path = "libnvidia-ml.so.1"): Promise<Nvml | undefined> {
    if (process.platform !== "linux") return undefined;
    const { default: koffi } = await import("koffi");
    let library: Library;
    try {
      library = koffi.load(path);
    } catch {
      return undefined;
    }
    const nvml = new Nvml(library);
    await nvml.call("init");
    return nvml;
  }

  async count(): Promise<number> {
    const count = Buffer.alloc(4);
    await this.call("count", count);
    return count.readUInt32LE();
  }

  async gpu(index: number): Promise<NvidiaGpu> {
    const handle = await this.handle("byIndex", index);
    return { index, uuid: await this.text("uuid", handle), name: await this.text("name", handle) };
  }

  /** The total leaves out what the driver keeps for itself, so total less used is the driver's `free`. */
  async read(uuid: string): Promise<Reading & { totalBytes: number }> {
    const handle = await this.handle("byUuid", uuid);
    const memory = Buffer.alloc(MEMORY_V2.bytes);
    memory.writeUInt32LE(MEMORY_V2.version);
    await this.call("memory", handle, memory);
    const field = (offset: number): number => Number(memory.readBigUInt64LE(offset));
    const totalBytes = field(MEMORY_V2.total) - field(MEMORY_V2.reserved);
    // A process that both computes and draws is in both lists, with the same figure.
    const processes = new Map([
      ...(await this.processes("compute", handle)),
      ...(await this.processes("graphics", handle)),
    ]);
    return {
      totalBytes,
      usedBytes: totalBytes - field(MEMORY_V2.free),
      processes: [...processes].map(([pid, bytes]) => ({ pid, bytes })),
    };
  }

  /** Empty where the driver will not say, as under WSL and in some containers. */
  private async processes(list: "compute" | "graphics", handle: bigint): Promise<[pid: number, bytes: number][]> {
    const [count, infos] = [Buffer.alloc(4), Buffer.alloc(MAX_PROCESSES * PROCESS_INFO.bytes)];
    count.writeUInt32LE(MAX_PROCESSES);
    await this.call(list, handle, count, infos).catch(() => count.fill(0));
    return Array.from({ length: count.readUInt32LE() }, (_, index) => index * PROCESS_INFO.bytes).flatMap((at) => {
      const bytes = infos.readBigUInt64LE(at + PROCESS_INFO.usedGpuMemory);
      return bytes === VALUE_NOT_AVAILABLE || bytes === 0n
        ? []
        : [[infos.readUInt32LE(at + PROCESS_INFO.pid), Number(bytes)]];
    });
  }

  private async handle(lookup: "byIndex" | "byUuid", key: number | string): Promise<bigint> {
    const handle = Buffer.alloc(8);
    await this.call(lookup, key, handle);
    return handle.readBigUInt64LE();
  }

  private async text(field: "uuid" | "name", handle: bigint): Promise<string> {
    const text = Buffer.alloc(TEXT_BYTES);
    await this.call(field, handle, text, TEXT_BYTES);
    return text.toString("utf8", 0, text.indexOf(0));
  }

  private async call(name: Name, ...args: unknown[]): Promise<void> {
    const code = await this.functions.get(name)?.(...args);
    if (code !== 0) throw new NvmlError(Number(code), String(this.describe(code)));
  }
}
