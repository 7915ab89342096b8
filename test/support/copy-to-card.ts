// Copies a file to the first CUDA device through the driver's API, and prints the times as JSON.
import { openSync, readSync, statSync } from "node:fs";
import koffi from "koffi";
import { GiB } from "../../src/api/units.ts";

const CHECKED_BYTES = 4096;

// As in cuda.h, where macros add the suffixes. A CUcontext and a CUdeviceptr have 64 bits.
const PROTOTYPES = {
  init: "int cuInit(unsigned int flags)",
  device: "int cuDeviceGet(_Out_ int *device, int ordinal)",
  retainContext: "int cuDevicePrimaryCtxRetain(_Out_ uint64_t *context, int device)",
  useContext: "int cuCtxSetCurrent(uint64_t context)",
  allocate: "int cuMemAlloc_v2(_Out_ uint64_t *address, size_t bytes)",
  pin: "int cuMemHostRegister_v2(void *host, size_t bytes, unsigned int flags)",
  unpin: "int cuMemHostUnregister(void *host)",
  upload: "int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes)",
  download: "int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes)",
  synchronize: "int cuCtxSynchronize()",
};

function bindDriver() {
  const library = koffi.load("libcuda.so.1");
  const checked = (prototype) => {
    const call = library.func(prototype);
    return (...args) => {
      const code = call(...args);
      if (code !== 0) throw new Error(`${/cu\w+/.exec(prototype)[0]} failed with CUDA error ${code}.`);
    };
  };
  return Object.fromEntries(Object.entries(PROTOTYPES).map(([name, prototype]) => [name, checked(prototype)]));
}

function timed(work) {
  const startedAt = performance.now();
  work();
  return performance.now() - startedAt;
}

/** Reading the file and pinning its bytes are not timed. */
function copy(path) {
  const [cuda, file, { size }] = [bindDriver(), openSync(path, "r"), statSync(path)];
  const [device, context, address] = [[0], [0n], [0n]];
  const openMs = timed(() => {
    cuda.init(0);
    cuda.device(device, 0);
    cuda.retainContext(context, device[0]);
    cuda.useContext(context[0]);
    cuda.allocate(address, size);
  });
  const times = { openMs, pageableMs: 0, pinnedMs: 0 };
  const chunk = Buffer.alloc(Math.min(size, GiB));
  for (let at = 0, bytes; (bytes = readSync(file, chunk, 0, chunk.length, at)) > 0; at += bytes) {
    const to = BigInt(address[0]) + BigInt(at);
    const upload = () => {
      cuda.upload(to, chunk, bytes);
      cuda.synchronize();
    };
    // The first copy also sets up the driver's buffers.
    if (at === 0) upload();
    times.pageableMs += timed(upload);
    cuda.pin(chunk, chunk.length, 0);
    times.pinnedMs += timed(upload);
    cuda.unpin(chunk);
    const tail = Buffer.alloc(Math.min(bytes, CHECKED_BYTES));
    cuda.download(tail, to + BigInt(bytes - tail.length), tail.length);
    if (!tail.equals(chunk.subarray(bytes - tail.length, bytes))) throw new Error("The card has other bytes.");
  }
  return times;
}

try {
  console.log(JSON.stringify(copy(process.argv[2])));
} catch ({ message }) {
  console.error(message);
  process.exitCode = 1;
}
