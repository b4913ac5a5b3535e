// Buffers for direct reads, reused so that the kernel need not clear pages for each one.
#pragma once

#include <array>
#include <vector>

#include "core/budget.h"
#include "core/mutex.h"
#include "core/sys/memory.h"

namespace memx {

/// A buffer is charged to the budget from its first use until trim() frees it. Thread-safe; calls
/// nothing that takes a lock.
class ReadBuffers {
 public:
  /// Goes back for reuse when destroyed.
  class Buffer {
   public:
    Buffer() = default;
    Buffer(Buffer&& other) noexcept = default;
    Buffer& operator=(Buffer&& other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(mapping_, other.mapping_);
      return *this;
    }
    ~Buffer();
    MutableBytes bytes() const { return mapping_.bytes(); }

   private:
    friend class ReadBuffers;
    Buffer(ReadBuffers* owner, sys::Mapping mapping)
        : owner_(owner), mapping_(std::move(mapping)) {}
    ReadBuffers* owner_ = nullptr;
    sys::Mapping mapping_;
  };

  explicit ReadBuffers(Budget& budget) : budget_(budget) {}

  /// What take() would add to the budget's use.
  size_t cost_of(size_t size) const;
  Result<Buffer> take(size_t size);

  bool has_idle() const;
  /// Frees up to `count` idle buffers, the largest first. Returns the bytes freed.
  uint64_t trim(size_t count = SIZE_MAX);

 private:
  /// Class k holds 2^k pages and the blocks that aligning a few reads adds. Larger buffers are not
  /// reused.
  static constexpr size_t kClasses = 8;
  static size_t class_of(size_t size);
  static size_t capacity_for(size_t size);

  Budget& budget_;
  mutable Mutex mutex_;
  std::array<std::vector<sys::Mapping>, kClasses> idle_ MEMX_GUARDED_BY(mutex_);
};

}  // namespace memx
