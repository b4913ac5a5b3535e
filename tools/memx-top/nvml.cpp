#include "tools/memx-top/nvml.h"

#include <dlfcn.h>

#include <array>

namespace memx::top {
namespace {

/// nvmlMemory_t
struct NvmlMemory {
  unsigned long long total, free, used;
};

/// Each call returns 0 for success.
struct Nvml {
  int (*init)();
  int (*count)(unsigned* count);
  int (*handle)(unsigned index, void** device);
  int (*name)(void* device, char* name, unsigned capacity);
  int (*memory)(void* device, NvmlMemory* memory);
};

// The library stays loaded and running until the program ends.
std::optional<Nvml> load() {
  void* const library = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  const auto find = [library]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(::dlsym(library, name));
    return function != nullptr;
  };
  Nvml nvml{};
  const bool usable = find(nvml.init, "nvmlInit_v2") && find(nvml.count, "nvmlDeviceGetCount_v2") &&
                      find(nvml.handle, "nvmlDeviceGetHandleByIndex_v2") &&
                      find(nvml.name, "nvmlDeviceGetName") &&
                      find(nvml.memory, "nvmlDeviceGetMemoryInfo") && nvml.init() == 0;
  return usable ? std::optional(nvml) : std::nullopt;
}

}  // namespace

std::vector<Device> read_gpus() {
  static const std::optional<Nvml> nvml = load();
  unsigned count = 0;
  if (!nvml || nvml->count(&count) != 0) return {};
  std::vector<Device> gpus;
  for (unsigned index = 0; index < count; ++index) {
    void* device = nullptr;
    NvmlMemory memory{};
    // A GPU may be barred to the caller, or have no memory of its own.
    if (nvml->handle(index, &device) != 0 || nvml->memory(device, &memory) != 0) continue;
    std::array<char, 97> name{};
    if (nvml->name(device, name.data(), name.size() - 1) != 0) name = {};
    gpus.push_back({index, name.data(), {memory.total, memory.used}});
  }
  return gpus;
}

}  // namespace memx::top
