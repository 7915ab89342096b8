import { closeSync, fstatSync, fsyncSync, openSync } from "node:fs";
import koffi from "koffi";

const [POSIX_FADV_DONTNEED, PROT_READ, MAP_SHARED, MAP_FAILED] = [4, 1, 1, -1];
/** The kernel keeps a page that is being read at that moment. */
const MOST_LEFT = 0.01;

function bindLibc() {
  const libc = koffi.load("libc.so.6");
  return {
    advise: libc.func("int posix_fadvise(int file, int64_t offset, int64_t length, int advice)"),
    map: libc.func("intptr_t mmap(void *at, size_t length, int protection, int flags, int file, int64_t offset)"),
    unmap: libc.func("int munmap(intptr_t at, size_t length)"),
    residency: libc.func("int mincore(intptr_t at, size_t length, void *pages)"),
    pageBytes: libc.func("int getpagesize()")(),
  };
}
let libc;

function cachedShare(file) {
  const { size } = fstatSync(file);
  const pages = Buffer.alloc(Math.ceil(size / libc.pageBytes));
  const address = libc.map(null, size, PROT_READ, MAP_SHARED, file, 0);
  if (address === MAP_FAILED) throw new Error(`mmap failed with errno ${koffi.errno()}.`);
  const code = libc.residency(address, size, pages);
  libc.unmap(address, size);
  if (code !== 0) throw new Error("mincore failed.");
  return pages.reduce((count, page) => count + (page & 1), 0) / pages.length;
}

/** Takes one file out of the page cache, and throws unless its pages really went. */
export function dropPages(path) {
  libc ??= bindLibc();
  const file = openSync(path, "r");
  try {
    // Pages that have not been written yet would stay.
    fsyncSync(file);
    libc.advise(file, 0, 0, POSIX_FADV_DONTNEED);
    const left = cachedShare(file);
    if (left > MOST_LEFT)
      throw new Error(`${(100 * left).toFixed(0)}% of a file stayed in RAM. It is mapped, or TMPDIR is not on a disk.`);
  } finally {
    closeSync(file);
  }
}
