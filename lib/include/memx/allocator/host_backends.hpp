// The two kinds of memory that the processor reaches directly. Part of <memx/allocator.hpp>.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <system_error>

#include "memx.h"
#include "memx/allocator/backend.hpp"
#include "memx_runtime.h"

namespace memx {
namespace detail {

class AddressableBackend : public Backend {
 public:
  void populate(void* block, std::size_t size) override {
    constexpr std::size_t kSmallestPage = 4096;
    auto* const bytes = static_cast<volatile unsigned char*>(block);
    for (std::size_t offset = 0; offset < size; offset += kSmallestPage) bytes[offset] = 0;
    bytes[size - 1] = 0;  // an unaligned block reaches into one more page
  }
  void copy(void* to, const void* from, std::size_t size) override { std::memmove(to, from, size); }
  bool host_accessible() const noexcept override { return true; }
};

inline std::optional<Capacity> budget_capacity() {
  memx_counters_t counters{};
  counters.struct_size = sizeof counters;
  if (memx_get_counters(&counters) != 0) return std::nullopt;
  const std::uint64_t budget = counters.budget_bytes;
  return Capacity{budget, budget - std::min(budget, counters.used_bytes)};
}

}  // namespace detail

/// Plain memory, outside memx's budget. Starts no threads. Thread-safe.
class HostBackend final : public detail::AddressableBackend {
 public:
  void* allocate(std::size_t size, std::size_t alignment) override {
    if (size >= kMappedFrom) return map(size, alignment);
    void* block = nullptr;
    const int error = posix_memalign(&block, std::max(alignment, sizeof(void*)), size);
    if (error != 0) fail(size, error);
    return block;
  }

  void deallocate(void* block, std::size_t size) noexcept override {
    if (size >= kMappedFrom) {
      munmap(block, size);
    } else {
      std::free(block);
    }
  }

 private:
  /// malloc() moves its own threshold, and then keeps freed memory that kLazy promises to return.
  static constexpr std::size_t kMappedFrom = std::size_t{128} << 10;

  [[noreturn]] static void fail(std::size_t size, int error) {
    throw AllocationError("cannot allocate " + std::to_string(size) +
                          " bytes of host memory: " + std::generic_category().message(error));
  }

  static void* map(std::size_t size, std::size_t alignment) {
    if (size > PTRDIFF_MAX) fail(size, ENOMEM);
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t length = (size + page - 1) / page * page;
    const std::size_t slack = alignment > page ? alignment - page : 0;
    void* const mapping =
        mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) fail(size, errno);
    const std::size_t before = -reinterpret_cast<std::uintptr_t>(mapping) & (alignment - 1);
    std::byte* const block = static_cast<std::byte*>(mapping) + before;
    if (before != 0) munmap(mapping, before);
    if (before != slack) munmap(block + length, slack - before);
    return block;
  }
};

/// Memory of memx_runtime.h, in a context of its own: compressed when idle, and inside the budget.
/// memx_runtime_shutdown() must not be called while one exists. Thread-safe.
class ManagedBackend final : public detail::AddressableBackend {
 public:
  /// A descriptor applies to every block. Its role and dtype select the codecs for floats.
  explicit ManagedBackend(std::optional<memx_runtime_tensor_desc_t> tensor = std::nullopt)
      : tensor_(tensor) {
    if (memx_runtime_context_create("C++ allocator", &context_) != 0) {
      throw AllocationError(memx_last_error());
    }
  }
  ~ManagedBackend() override { memx_runtime_context_destroy(context_); }

  /// For the C calls, such as memx_context_sleep(). The context and its blocks remain ours to free.
  memx_runtime_context_t* context() const noexcept { return context_; }

  void* allocate(std::size_t size, std::size_t alignment) override {
    void* const block =
        tensor_ ? memx_runtime_context_malloc_tensor(context_, size, &*tensor_)
                : memx_runtime_context_aligned_alloc(context_, std::max(alignment, kPage), size);
    if (block == nullptr) throw AllocationError(memx_last_error());
    return block;
  }

  void deallocate(void* block, std::size_t /*size*/) noexcept override {
    memx_runtime_context_free(context_, block);
  }

  std::size_t preferred_alignment() const noexcept override { return kPage; }

  std::size_t max_alignment() const noexcept override {
    return tensor_ ? kPage : AddressableBackend::max_alignment();
  }

  /// The process's budget. More than is free can be allocated: other pages then make room.
  std::optional<Capacity> capacity() const override { return detail::budget_capacity(); }

 private:
  static constexpr std::size_t kPage = 16384;

  const std::optional<memx_runtime_tensor_desc_t> tensor_;
  memx_runtime_context_t* context_ = nullptr;
};

}  // namespace memx
