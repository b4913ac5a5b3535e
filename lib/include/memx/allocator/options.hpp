// What an Allocator is told, and what it tells. Part of <memx/allocator.hpp>.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>

namespace memx {

enum class Strategy {
  kLazy,    // pages get their memory when first touched, and give it back when freed
  kEager,   // the same, but every page has been touched when the call returns
  kPooled,  // a freed block is kept, and serves a later kPooled request of about its size
};

struct AllocatorOptions {
  Strategy strategy = Strategy::kLazy;
  /// Bounds live_bytes + cached_bytes. Cached blocks give way to new ones.
  std::size_t limit_bytes = std::numeric_limits<std::size_t>::max();
  /// Bounds cached_bytes. The oldest blocks go first.
  std::size_t cache_bytes = std::size_t{256} << 20;
};

/// Physical memory that a back end draws on, which it may share with others.
struct Capacity {
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
};

/// A block counts with the size that the back end was asked for, resident or not.
struct MemoryInfo {
  std::size_t live_blocks = 0;  // those that a Buffer refers to
  std::size_t live_bytes = 0;
  std::size_t peak_live_bytes = 0;
  std::size_t cached_bytes = 0;
  std::optional<Capacity> capacity;  // empty if the back end cannot know
};

}  // namespace memx
