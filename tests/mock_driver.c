// A GPU driver that runs nothing and notes down what it is asked, under CUDA's and HIP's names.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define BOTH(name) int hip##name() __attribute__((alias("cu" #name))); int cu##name

int capability = 90, version = 13000, failure, memset_failure, argument_bytes, modules, launches;
__thread uint64_t context;
uint64_t attributes[16], seen[16], seen_memset[16], seen_arguments[512];
char image_start[64];

BOTH(Init)(unsigned flags) { return 0; }
BOTH(DeviceGet)(int* device, int number) { *device = number; return 0; }
BOTH(DevicePrimaryCtxRetain)(uint64_t* own, int device) { *own = (1ull << 40) + device; return 0; }
BOTH(CtxGetCurrent)(uint64_t* current) { *current = context; return 0; }
BOTH(CtxSetCurrent)(uint64_t current) { context = current; return 0; }

BOTH(ModuleLoadData)(uint64_t* module, const char* image) {
  memcpy(image_start, image, sizeof image_start);
  *module = (2ull << 40) + ++modules;
  return context ? 0 : 201;
}

BOTH(ModuleGetFunction)(uint64_t* function, uint64_t module, const char* name) {
  *function = module + (1ull << 40);
  return strcmp(name, "kernel") ? 500 : 0;
}

BOTH(MemsetD8Async)(uint64_t address, unsigned char value, size_t size, uint64_t stream) {
  uint64_t all[] = {context, address, value, size, stream, launches};
  memcpy(seen_memset, all, sizeof all);
  return memset_failure;
}

int cuLaunchKernel(uint64_t function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared, uint64_t stream,
                   void** arguments, void** extra) {
  uint64_t all[] = {context, function, x, y, z, threads_x, threads_y, threads_z, shared, stream};
  memcpy(seen, all, sizeof all);
  memcpy(seen_arguments, arguments[0], argument_bytes);
  ++launches;
  return extra ? 1 : failure;
}
int hipModuleLaunchKernel() __attribute__((alias("cuLaunchKernel")));

int cuGetErrorString(int status, const char** text) { *text = "as arranged"; return 0; }
int hipDrvGetErrorString() __attribute__((alias("cuGetErrorString")));

int cuDriverGetVersion(int* found) { *found = version; return 0; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 75 ? capability / 10 : capability % 10;
  return attribute != 75 && attribute != 76;
}

int cuFuncSetAttribute(uint64_t function, int attribute, int value) {
  attributes[attribute] = value;
  return 0;
}

int hipGetDevicePropertiesR0600(char* properties, int device) {
  memset(properties, 'x', 1472);
  strcpy(properties + 1160, "gfx942:sramecc+:xnack-");
  return 0;
}
