// The functions of a torch.cuda.memory.CUDAPluggableAllocator.
#include "core/log.h"
#include "memx.h"

void* memx_gpu_torch_alloc(size_t size, int device, void* /*stream*/) {
  uint64_t address = 0;
  // PyTorch makes null its own out-of-memory error, after it has freed its cache and tried again.
  return memx_gpu_alloc(device, size, &address) == 0 ? reinterpret_cast<void*>(address) : nullptr;
}

void memx_gpu_torch_free(void* data, size_t /*size*/, int device, void* /*stream*/) {
  if (data != nullptr && memx_gpu_free(device, reinterpret_cast<uint64_t>(data)) != 0) {
    memx::log(memx::LogLevel::kWarning, memx_last_error());
  }
}
