// A GPU's memory, and host memory that it reaches directly. Part of <memx/allocator.hpp>.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>

#include "memx.h"
#include "memx/allocator/host_backends.hpp"

namespace memx {
namespace detail {

inline constexpr std::size_t kGpuAlignment = 256;

inline void check_gpu_call(int error) {
  if (error == ENOMEM) throw AllocationError(memx_last_error());
  if (error != 0) throw std::runtime_error(memx_last_error());
}

inline Capacity gpu_capacity(int device) {
  memx_gpu_info_t info{};
  info.struct_size = sizeof info;
  check_gpu_call(memx_gpu_get_info(device, &info));
  const std::uint64_t used = std::min(info.budget_bytes, info.mapped_bytes + info.allocated_bytes);
  return {info.budget_bytes, std::min(info.free_bytes, info.budget_bytes - used)};
}

}  // namespace detail

/// Page-locked host memory, inside the process's budget. Freeing a block waits for the device.
/// Without that device the constructor throws a std::runtime_error. Thread-safe.
class PinnedBackend final : public detail::AddressableBackend {
 public:
  explicit PinnedBackend(int device = 0) : device_(device) { detail::gpu_capacity(device); }

  void* allocate(std::size_t size, std::size_t /*alignment*/) override {
    void* block = nullptr;
    if (memx_gpu_alloc_pinned(device_, size, &block) != 0) throw AllocationError(memx_last_error());
    return block;
  }

  void deallocate(void* block, std::size_t /*size*/) noexcept override {
    memx_gpu_free_pinned(device_, block);
  }

  void populate(void* /*block*/, std::size_t /*size*/) override {}
  std::size_t preferred_alignment() const noexcept override { return detail::kGpuAlignment; }
  std::size_t max_alignment() const noexcept override { return detail::kGpuAlignment; }
  std::optional<Capacity> capacity() const override { return detail::budget_capacity(); }

 private:
  const int device_;
};

/// A GPU's memory, inside its budget: VBAR pages make room. Copies use the default stream, and
/// freeing a block waits for the device. A missing device or a failed copy is a std::runtime_error.
/// Thread-safe.
class DeviceBackend final : public Backend {
 public:
  explicit DeviceBackend(int device = 0) : device_(device) { detail::gpu_capacity(device); }

  void* allocate(std::size_t size, std::size_t /*alignment*/) override {
    std::uint64_t address = 0;
    if (memx_gpu_alloc(device_, size, &address) != 0) throw AllocationError(memx_last_error());
    try {
      const std::lock_guard lock(mutex_);
      starts_by_end_.emplace(address + size, address);
    } catch (...) {
      memx_gpu_free(device_, address);
      throw;
    }
    return reinterpret_cast<void*>(address);
  }

  void deallocate(void* block, std::size_t size) noexcept override {
    {
      const std::lock_guard lock(mutex_);
      starts_by_end_.erase(address_of(block) + size);
    }
    memx_gpu_free(device_, address_of(block));
  }

  void copy(void* to, const void* from, std::size_t size) override {
    detail::check_gpu_call(!owns(to) ? memx_gpu_download(device_, to, address_of(from), size)
                           : !owns(from)
                               ? memx_gpu_upload(device_, address_of(to), from, size)
                               : memx_gpu_copy(device_, address_of(to), address_of(from), size));
  }

  /// Doubles without a bound, since each copy has a cost of its own.
  void fill(void* to, std::size_t size, std::span<const std::byte> pattern) override {
    const std::uint64_t start = address_of(to);
    detail::check_gpu_call(
        memx_gpu_upload_async(device_, start, pattern.data(), pattern.size(), nullptr));
    for (std::size_t done = pattern.size(); done < size; done *= 2) {
      detail::check_gpu_call(
          memx_gpu_copy_async(device_, start + done, start, std::min(done, size - done), nullptr));
    }
    detail::check_gpu_call(memx_gpu_stream_synchronize(device_, nullptr));
  }

  void populate(void* /*block*/, std::size_t /*size*/) override {}
  bool host_accessible() const noexcept override { return false; }
  std::size_t preferred_alignment() const noexcept override { return detail::kGpuAlignment; }
  std::size_t max_alignment() const noexcept override { return detail::kGpuAlignment; }

  /// The device's budget. More than is free can be allocated while VBAR pages can go.
  std::optional<Capacity> capacity() const override { return detail::gpu_capacity(device_); }

 private:
  static std::uint64_t address_of(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  }

  /// The host and the devices share one address space.
  bool owns(const void* pointer) const {
    const std::lock_guard lock(mutex_);
    const auto block = starts_by_end_.upper_bound(address_of(pointer));
    return block != starts_by_end_.end() && block->second <= address_of(pointer);
  }

  const int device_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> starts_by_end_;
};

}  // namespace memx
