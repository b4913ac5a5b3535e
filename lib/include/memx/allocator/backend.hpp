// The interface to one kind of memory. Part of <memx/allocator.hpp>.
#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "memx/allocator/options.hpp"

namespace memx {

/// A std::bad_alloc that says why.
class AllocationError : public std::bad_alloc {
 public:
  explicit AllocationError(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // unlike a string, it is copied without throwing
};

/// Where an Allocator's blocks come from. Buffers reach their bytes only through copy() and fill(),
/// so the addresses may be a device's. Implementations must be thread-safe.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// `size` is not 0, and `alignment` is a power of two up to max_alignment(). Never returns null:
  /// throws a std::bad_alloc instead.
  virtual void* allocate(std::size_t size, std::size_t alignment) = 0;
  virtual void deallocate(void* block, std::size_t size) noexcept = 0;

  /// Gives a new block all of its memory now.
  virtual void populate(void* block, std::size_t size) = 0;

  /// Each side is in this back end's memory or the host's. The copy is complete on return.
  virtual void copy(void* to, const void* from, std::size_t size) = 0;

  /// Repeats `pattern`, which is in host memory. `size` is a multiple of its size, and not 0.
  virtual void fill(void* to, std::size_t size, std::span<const std::byte> pattern) {
    // Doubling stops while the source still fits the nearest cache.
    constexpr std::size_t kLongestSource = 16384;
    copy(to, pattern.data(), pattern.size());
    for (std::size_t done = pattern.size(), step = done; done < size; done += step) {
      step = std::min(done <= kLongestSource ? done : step, size - done);
      copy(static_cast<std::byte*>(to) + done, to, step);
    }
  }

  /// Whether the processor can load from and store to the blocks.
  virtual bool host_accessible() const noexcept = 0;

  virtual std::size_t preferred_alignment() const noexcept { return 64; }
  virtual std::size_t max_alignment() const noexcept { return std::size_t{1} << 30; }
  virtual std::optional<Capacity> capacity() const { return std::nullopt; }
};

}  // namespace memx
