// An Allocator for the std::pmr containers. Part of <memx/allocator.hpp>.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory_resource>
#include <mutex>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "memx/allocator/allocator.hpp"

namespace memx {
namespace detail {

/// One Buffer for each request. Thread-safe.
class BufferResource final : public std::pmr::memory_resource {
 public:
  explicit BufferResource(const Allocator& allocator) : allocator_(allocator) {
    if (!allocator.host_accessible()) {
      throw std::invalid_argument("a memory resource needs memory that the host can access");
    }
  }

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    Buffer<> buffer = allocator_.allocate(size, alignment);
    void* const address = buffer.data();
    const std::lock_guard lock(mutex_);
    buffers_.emplace(address, std::move(buffer));
    return address;
  }

  void do_deallocate(void* address, std::size_t /*size*/, std::size_t /*alignment*/) override {
    const std::lock_guard lock(mutex_);
    buffers_.erase(address);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  const Allocator allocator_;
  std::mutex mutex_;
  std::unordered_map<void*, Buffer<>> buffers_;
};

}  // namespace detail

/// Objects of up to 8 KiB share blocks, which stay until the resource goes; a larger one has a
/// block of its own. Must outlive its containers, and frees whatever they leave. Thread-safe.
class MemoryResource final : public std::pmr::memory_resource {
 public:
  explicit MemoryResource(const Allocator& allocator)
      : blocks_(allocator), small_({0, kLargestSmall}, &blocks_) {}

 private:
  static constexpr std::size_t kLargestSmall = 8192;

  static bool is_small(std::size_t size, std::size_t alignment) noexcept {
    return std::max(size, alignment) <= kLargestSmall;
  }

  /// The pools align an object by its size, so that must be a multiple of the alignment.
  static std::size_t padded(std::size_t size, std::size_t alignment) noexcept {
    return (std::max(size, alignment) + alignment - 1) & ~(alignment - 1);
  }

  void* do_allocate(std::size_t size, std::size_t alignment) override {
    if (!is_small(size, alignment)) {
      return blocks_.allocate(std::max<std::size_t>(size, 1), alignment);
    }
    const std::lock_guard lock(small_mutex_);
    return small_.allocate(padded(size, alignment), alignment);
  }

  void do_deallocate(void* address, std::size_t size, std::size_t alignment) override {
    if (!is_small(size, alignment)) {
      blocks_.deallocate(address, size, alignment);
      return;
    }
    const std::lock_guard lock(small_mutex_);
    small_.deallocate(address, padded(size, alignment), alignment);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  detail::BufferResource blocks_;
  // The synchronized pool would start blocks for every thread, at a page or more each.
  std::mutex small_mutex_;
  std::pmr::unsynchronized_pool_resource small_;
};

}  // namespace memx
