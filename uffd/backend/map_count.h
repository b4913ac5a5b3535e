// How near the process is to vm.max_map_count.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/mutex.h"

namespace memx {

/// Whether mappings merge is up to the kernel, so they are counted in /proc: again whenever the
/// changes since could have used a quarter of what was left. Thread-safe.
class MapCount {
 public:
  using IsServed = bool (*)(const std::byte*);
  explicit MapCount(IsServed is_served);

  /// A range has been mapped or protected, which may have split a mapping in three. May be slow.
  void note_change();
  /// Counts now. Slow.
  void refresh();

  uint64_t limit() const { return limit_; }
  /// Half are in use, so new mappings should be long and merge.
  bool crowded() const { return crowded_; }
  /// Evicting has not helped, as when too much is held.
  bool exhausted() const { return exhausted_; }
  /// How many mappings of managed memory should go.
  uint64_t surplus() const { return surplus_; }
  /// For one thread at a time.
  void note_shed(uint64_t mappings);

 private:
  void recount() MEMX_REQUIRES(counting_);

  const IsServed is_served_;
  const uint64_t limit_;
  Mutex counting_;
  std::atomic<int64_t> changes_left_ = 0;
  std::atomic<bool> crowded_ = false, exhausted_ = false;
  std::atomic<uint64_t> surplus_ = 0;
};

}  // namespace memx
