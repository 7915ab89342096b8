import { promisify } from "node:util";

export interface Span {
  offset: number;
  bytes: number;
}

const PROTOTYPES = {
  syscall: "long syscall(long number, long fd, void *range, void *answer, long flags)",
  mmap: "intptr_t mmap(uintptr_t address, size_t bytes, int protection, int flags, int fd, int64_t offset)",
  mincore: "int mincore(intptr_t address, size_t bytes, void *pages)",
  munmap: "int munmap(intptr_t address, size_t bytes)",
  fadvise: "int posix_fadvise(int fd, int64_t offset, int64_t bytes, int advice)",
} as const;

// These are the same on x86-64 and arm64.
const SYS_CACHESTAT = 451;
const PROT_READ = 1;
const MAP_SHARED = 1;
const ADVICE = { random: 1, dontNeed: 4 };
const FAILED = -1;

type Name = keyof typeof PROTOTYPES;
type Calls = Record<Name, (...args: unknown[]) => Promise<number>>;

let opened: Promise<Libc | undefined> | undefined;

/** Linux's calls about the page cache. They run off the event loop, since they walk every page. */
export class Libc {
  private constructor(
    private readonly calls: Calls,
    readonly pageBytes: number,
  ) {}

  /** Undefined on another system. */
  static open(): Promise<Libc | undefined> {
    const load = async (): Promise<Libc | undefined> => {
      if (process.platform !== "linux") return undefined;
      const library = (await import("koffi")).default.load("libc.so.6");
      const calls = Object.entries(PROTOTYPES).map(([name, text]) => [name, promisify(library.func(text).async)]);
      return new Libc(Object.fromEntries(calls) as Calls, library.func("int getpagesize()")() as number);
    };
    return (opened ??= load().catch(() => undefined));
  }

  /** The cached pages of a span. Undefined where the kernel lacks the call, or refuses it. */
  async cachestat(fd: number, { offset, bytes }: Span): Promise<number | undefined> {
    const [range, answer] = [BigUint64Array.of(BigInt(offset), BigInt(bytes)), new BigUint64Array(5)];
    return (await this.calls.syscall(SYS_CACHESTAT, fd, range, answer, 0)) === FAILED ? undefined : Number(answer[0]);
  }

  /** The pages of a span that the kernel calls resident. Undefined if the file cannot be mapped. */
  async mincore(fd: number, { offset, bytes }: Span): Promise<number | undefined> {
    const address = await this.calls.mmap(0, bytes, PROT_READ, MAP_SHARED, fd, offset);
    if (address === FAILED) return undefined;
    const pages = new Uint8Array(Math.ceil(bytes / this.pageBytes));
    const outcome = await this.calls.mincore(address, bytes, pages).finally(() => this.calls.munmap(address, bytes));
    return outcome === FAILED ? undefined : pages.reduce((count, page) => count + (page & 1), 0);
  }

  /** By default, about the whole file. */
  async advise(fd: number, advice: keyof typeof ADVICE, span: Span = { offset: 0, bytes: 0 }): Promise<void> {
    await this.calls.fadvise(fd, span.offset, span.bytes, ADVICE[advice]);
  }
}
