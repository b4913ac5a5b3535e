// PyTorch's CPU allocator, over the memx_ram calls of memx.h. c10 promises no ABI, so this file is
// compiled on the user's machine, by _ram_build.py.

// Lets the linter pass over this file where it is not given PyTorch's headers.
#if __has_include(<c10/core/CPUAllocator.h>)

#include <c10/core/CPUAllocator.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace {

/// Passed in and not linked, so that they come from the copy of the library that Python loaded.
struct MemxCalls {
  int (*ram_alloc)(size_t size, uint32_t flags, void** out);
  int (*ram_free)(void* data);
  const char* (*last_error)();
};

constexpr uintptr_t kBlockAlignment = 4096;

// Nothing here has a destructor: tensors are allocated and freed during exit. The first two are
// set before PyTorch can call the allocator.
MemxCalls memx;
c10::Allocator* previous;
std::atomic<bool> enabled = false;
std::atomic<size_t> least_size = 0;
std::atomic<uint32_t> block_flags = 0;
std::atomic<uint64_t> fallbacks = 0;

/// Frees whatever allocate() gave, from its address alone, as raw_deallocate() demands.
void free_any(void* data) {
  if (reinterpret_cast<uintptr_t>(data) % kBlockAlignment == 0) {
    // Before the free, after which another thread may get the address and report it.
    c10::profiledCPUMemoryReporter().Delete(data);
    if (memx.ram_free(data) != ENOENT) return;
  }
  previous->raw_deallocate(data);
}

/// Thread-safe.
class RamAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    if (size == 0 || size < least_size || !enabled) return previous->allocate(size);
    const uint32_t flags = block_flags;
    void* data = nullptr;
    if (memx.ram_alloc(size, flags, &data) == 0) {
      c10::profiledCPUMemoryReporter().New(data, size);
      return {data, data, free_any, c10::Device(c10::DeviceType::CPU)};
    }
    // Falling back for a managed tensor would break the budget without a word.
    if (flags != 0) c10::profiledCPUMemoryReporter().OutOfMemory(size);
    TORCH_CHECK_WITH(OutOfMemoryError, flags == 0, "memx cannot allocate a managed tensor of ",
                     size, " bytes: ", memx.last_error());
    ++fallbacks;
    return previous->allocate(size);
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return previous->raw_deleter() != nullptr ? free_any : nullptr;
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

}  // namespace

extern "C" {

/// False if an allocator of higher priority keeps its place. Called with the GIL held.
bool memx_shim_install(const MemxCalls* calls, size_t least, uint32_t flags) {
  static auto* const allocator = new RamAllocator;
  // Only once: an allocator that was installed on top of this one may call it.
  if (previous == nullptr) {
    memx = *calls;
    previous = c10::GetCPUAllocator();
  }
  c10::SetCPUAllocator(allocator);
  if (c10::GetCPUAllocator() != allocator) return false;
  least_size = least;
  block_flags = flags;
  enabled = true;
  return true;
}

void memx_shim_set_enabled(bool value) { enabled = value; }
bool memx_shim_enabled() { return enabled; }
uint64_t memx_shim_fallbacks() { return fallbacks; }

}  // extern "C"

#endif
