// Stands in for PyTorch's allocator, as far as it calls the runtime.
#include <cstddef>

extern "C" {

// NOLINTBEGIN(readability-identifier-naming): the runtime's names.
int cudaGetDevice(int* device);
int cudaMalloc(void** out, size_t size);
int cudaFree(void* data);
// NOLINTEND(readability-identifier-naming)

int torch_take_segment(void** out, size_t size) {
  int device = 0;
  return cudaGetDevice(&device) + cudaMalloc(out, size);
}

int torch_free_segment(void* data) { return cudaFree(data); }
}
