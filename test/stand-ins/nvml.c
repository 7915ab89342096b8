// A stand-in for NVIDIA's management library, compiled against NVIDIA's own header so that the layouts are real.
// Its state is the folder NVIDIA_STAND_IN_DIR:
//   gpus       a line for each card: UUID TOTAL_BYTES NAME
//   held/PID   "UUID BYTES", held while that process runs. A name that is no number is held until the file goes.
//              "UUID BYTES +" holds the process's RAM besides.
//   anonymous  if present, no process is listed, as in some containers
//   error      if present, the code that every call returns
#include <dirent.h>
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RESERVED_BYTES (16ULL << 20)

typedef struct {
  char uuid[96], name[96];
  unsigned long long total;
} Gpu;

static FILE *open_state(const char *folder, const char *name) {
  char path[1024];
  snprintf(path, sizeof path, "%s/%s%s", getenv("NVIDIA_STAND_IN_DIR"), folder, name);
  return fopen(path, "r");
}

static int read_number(const char *name) {
  int number = 0;
  FILE *file = open_state("", name);
  if (!file) return 0;
  if (fscanf(file, "%d", &number) != 1) number = 1;
  fclose(file);
  return number;
}

static nvmlReturn_t read_gpu(uintptr_t index, Gpu *gpu) {
  int error = read_number("error");
  if (error) return error;
  FILE *file = open_state("", "gpus");
  uintptr_t seen = 0;
  while (seen <= index && fscanf(file, "%95s %llu %95[^\n]", gpu->uuid, &gpu->total, gpu->name) == 3) seen++;
  fclose(file);
  return seen > index ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

// A handle is the card's index, in the upper half so that a binding that truncates it fails.
static nvmlDevice_t to_handle(uintptr_t index) { return (nvmlDevice_t)((index + 1) << 32); }
static nvmlReturn_t from_handle(nvmlDevice_t device, Gpu *gpu) { return read_gpu(((uintptr_t)device >> 32) - 1, gpu); }

static int is_running(int pid) {
  char path[64], state = 'Z';
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  FILE *file = fopen(path, "r");
  if (!file) return 0;
  int fields = fscanf(file, "%*d (%*[^)]) %c", &state);
  fclose(file);
  return fields == 1 && state != 'Z';
}

static unsigned long long ram_of(int pid) {
  char path[64];
  unsigned long long pages = 0;
  snprintf(path, sizeof path, "/proc/%d/statm", pid);
  FILE *file = fopen(path, "r");
  if (!file) return 0;
  if (fscanf(file, "%*u %llu", &pages) != 1) pages = 0;
  fclose(file);
  return pages * getpagesize();
}

static unsigned long long holders(const Gpu *gpu, unsigned int *count, nvmlProcessInfo_t *infos) {
  char path[1024], uuid[96], plus;
  unsigned long long used = 0, bytes;
  snprintf(path, sizeof path, "%s/held", getenv("NVIDIA_STAND_IN_DIR"));
  DIR *dir = opendir(path);
  for (struct dirent *entry; (entry = readdir(dir));) {
    FILE *file = entry->d_name[0] == '.' ? NULL : open_state("held/", entry->d_name);
    if (!file) continue;
    int pid = atoi(entry->d_name);
    if (fscanf(file, "%95s %llu", uuid, &bytes) == 2 && !strcmp(uuid, gpu->uuid) && (!pid || is_running(pid))) {
      if (fscanf(file, " %c", &plus) == 1) bytes += ram_of(pid);
      used += bytes;
      if (infos && pid) infos[(*count)++] = (nvmlProcessInfo_t){.pid = pid, .usedGpuMemory = bytes};
    }
    fclose(file);
  }
  closedir(dir);
  return used;
}

nvmlReturn_t nvmlInit_v2(void) { return read_number("error"); }

const char *nvmlErrorString(nvmlReturn_t code) { return code == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Failure"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
  Gpu gpu;
  for (*count = 0; read_gpu(*count, &gpu) == NVML_SUCCESS;) ++*count;
  return read_number("error");
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
  Gpu gpu;
  *device = to_handle(index);
  return read_gpu(index, &gpu);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
  Gpu gpu;
  for (uintptr_t index = 0;; index++) {
    nvmlReturn_t result = read_gpu(index, &gpu);
    *device = to_handle(index);
    if (result != NVML_SUCCESS || !strcmp(uuid, gpu.uuid)) return result;
  }
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length) {
  Gpu gpu = {0};
  nvmlReturn_t result = from_handle(device, &gpu);
  snprintf(uuid, length, "%s", gpu.uuid);
  return result;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int length) {
  Gpu gpu = {0};
  nvmlReturn_t result = from_handle(device, &gpu);
  snprintf(name, length, "%s", gpu.name);
  return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  Gpu gpu;
  nvmlReturn_t result = from_handle(device, &gpu);
  if (result != NVML_SUCCESS) return result;
  if (read_number("unified")) return NVML_ERROR_NOT_SUPPORTED;
  memory->total = gpu.total + RESERVED_BYTES;
  memory->reserved = RESERVED_BYTES;
  memory->used = holders(&gpu, NULL, NULL);
  memory->free = gpu.total - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_t *infos) {
  Gpu gpu;
  nvmlReturn_t result = from_handle(device, &gpu);
  *count = 0;
  if (result == NVML_SUCCESS && !read_number("anonymous")) holders(&gpu, count, infos);
  return result;
}

// One process that draws, and whose memory the driver does not know.
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_t *infos) {
  (void)device;
  *count = 1;
  infos[0] = (nvmlProcessInfo_t){.pid = 1, .usedGpuMemory = (unsigned long long)NVML_VALUE_NOT_AVAILABLE};
  return NVML_SUCCESS;
}
