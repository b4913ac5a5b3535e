// Stands in for libnvidia-ml.so.1: three GPUs, of which the second is barred to the caller.
#include <array>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kUninitialized = 1;
constexpr int kNoPermission = 4;
constexpr int kDriverNotLoaded = 9;

bool initialized = false;
std::array<unsigned, 3> devices = {0, 1, 2};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

int nvmlInit_v2() {
  initialized = std::getenv("FAKE_NVML_HAS_NO_DRIVER") == nullptr;
  return initialized ? 0 : kDriverNotLoaded;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = devices.size();
  return initialized ? 0 : kUninitialized;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned** device) {
  *device = &devices.at(index);
  return index == 1 ? kNoPermission : 0;
}

int nvmlDeviceGetName(const unsigned* device, char* name, unsigned capacity) {
  std::snprintf(name, capacity, "Fake %u", *device);
  return 0;
}

/// `memory` is the total, the free and the used bytes.
int nvmlDeviceGetMemoryInfo(const unsigned* device, unsigned long long* memory) {
  memory[0] = 80ULL << 30;
  memory[2] = (12ULL + *device) << 30;
  memory[1] = memory[0] - memory[2];
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
