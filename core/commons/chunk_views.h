// Addresses for the encoded chunks of a commons.
#pragma once

#include "core/commons/commons.h"

namespace memx::commons {

/// Only chunks that are shown can be read, so the kernel counts for the process what its budget
/// does and no neighbour's pages. A huge page is mapped as one once all of it is shown.
/// Thread-safe.
class ChunkViews {
 public:
  /// `runs_left` outlives it, and is shared by all that take the process's mappings.
  explicit ChunkViews(std::atomic<int64_t>& runs_left) : runs_left_(runs_left) {}

  /// Null if there are no addresses or mappings for it, or if it is shown already.
  const std::byte* show(const Commons::Hold& chunk);
  void hide(const Commons::Hold& chunk);

 private:
  struct Window {
    /// Of the two sides of a range, how many touch a chunk that is shown.
    int64_t neighbours(uint64_t start, uint64_t size) const;

    sys::Mapping mapping;
    /// Sizes by start.
    std::map<uint64_t, uint64_t> chunks;
    /// For each huge page, how much of it is shown.
    std::map<uint64_t, uint64_t> shown;
  };

  std::atomic<int64_t>& runs_left_;
  Mutex mutex_;
  std::map<uint64_t, Window> windows_ MEMX_GUARDED_BY(mutex_);
};

}  // namespace memx::commons
