// The pool, in the terms of memx_runtime.h.
#pragma once

#include <mutex>

#include "core/status.h"

namespace memx {
class Pager;
}

namespace memx::runtime {

/// Thread-safe.
class PoolGauges {
 public:
  struct Reading {
    /// cursor <= capacity
    uint64_t capacity, cursor, used;
    uint64_t hole_bytes, hole_count, largest_hole_bytes;
    /// Since the gauges were made.
    uint64_t released_copies, released_bytes;
  };

  explicit PoolGauges(const Pager& pager);

  Reading read();
  /// Has read() report the cursor at least this far into the capacity.
  Status raise_cursor(uint64_t bytes);

 private:
  /// Needs mutex_.
  uint64_t cursor(const Reading& real) const;

  const Pager& pager_;
  const Reading at_start_;

  std::mutex mutex_;
  /// The budget drifts with the machine's memory. So a raised cursor is measured against the
  /// capacity that the caller last saw, and then keeps its share of it.
  uint64_t capacity_ = at_start_.capacity;
  uint64_t raised_cursor_ = 0, raised_capacity_ = 1;
};

}  // namespace memx::runtime
