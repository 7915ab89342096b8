// A stand-in for NVIDIA's driver library, compiled against NVIDIA's own header so that the names and types are real.
// Its device memory is RAM. Preloaded into an engine, it also tells the stand-in NVML that the process has a context
// of NVIDIA_STAND_IN_CONTEXT_BYTES, and that its RAM is on the card.
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// In the upper half, so that a binding that truncates it fails.
#define CONTEXT ((CUcontext)(1ULL << 60 | 1))

static int is_initialised;
static CUcontext current;
static CUdeviceptr block;
static size_t block_bytes;
static void *pinned;

__attribute__((constructor)) static void hold_context(void) {
  const char *bytes = getenv("NVIDIA_STAND_IN_CONTEXT_BYTES"), *card = getenv("CUDA_VISIBLE_DEVICES");
  if (!bytes || !card) return;
  char path[1024];
  snprintf(path, sizeof path, "%s/held/%d", getenv("NVIDIA_STAND_IN_DIR"), getpid());
  FILE *file = fopen(path, "w");
  fprintf(file, "%s %s +", card, bytes);
  fclose(file);
}

static CUresult in_context(void) { return current == CONTEXT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

static CUresult copy(void *to, const void *from, size_t bytes, CUdeviceptr on_device) {
  if (on_device < block || on_device + bytes > block + block_bytes) return CUDA_ERROR_INVALID_VALUE;
  memcpy(to, from, bytes);
  return in_context();
}

CUresult cuInit(unsigned int flags) {
  is_initialised = flags == 0;
  return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return !is_initialised ? CUDA_ERROR_NOT_INITIALIZED : ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = CONTEXT;
  return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return in_context();
}

CUresult cuCtxSynchronize(void) { return in_context(); }

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  *address = block = (uintptr_t)malloc(block_bytes = bytes);
  return block ? in_context() : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemHostRegister(void *host, size_t bytes, unsigned int flags) {
  if (pinned) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  pinned = host;
  return bytes > 0 && flags == 0 ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostUnregister(void *host) {
  if (host != pinned) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  pinned = NULL;
  return in_context();
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return copy((void *)to, from, bytes, to); }

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return copy(to, (void *)from, bytes, from); }
