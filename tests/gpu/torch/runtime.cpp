// Stands in for the CUDA runtime, with host memory.
#include <cstdlib>

// NOLINTBEGIN(readability-identifier-naming): the runtime's names.
extern "C" {

int runtime_blocks = 0;

int cudaGetDevice(int* device) {
  *device = 0;
  return 0;
}

int cudaMalloc(void** out, size_t size) {
  ++runtime_blocks;
  *out = std::malloc(size);
  return 0;
}

int cudaFree(void* data) {
  --runtime_blocks;
  std::free(data);
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
