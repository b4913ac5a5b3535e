// Keeps the budget's limit within the memory that the machine can spare.
#pragma once

#include <optional>

#include "core/budget.h"
#include "core/clock.h"
#include "core/host/memory_facts.h"
#include "core/mutex.h"
#include "uffd/table/lock.h"

namespace memx {

/// Thread-safe. set_wish() and refresh() read files.
class Governor {
 public:
  Governor(Budget& budget, MemoryProbe probe, const Clock& clock)
      : budget_(budget), probe_(std::move(probe)), clock_(clock) {}

  /// The user's budget, or none. Fails if there is none and the machine's memory is unknown.
  Status set_wish(std::optional<uint64_t> bytes) MEMX_UNLOCKED;

  /// What holds need. A limit below it would free nothing and only make every fault wait.
  void set_floor(uint64_t bytes) { floor_ = bytes; }

  /// Whether use has grown so much that others may have taken the rest meanwhile.
  bool due() const { return budget_.used() > checkpoint_; }
  /// Pages have left that another process may still have, so what replaces them is growth too.
  void note_unshared(uint64_t bytes) { checkpoint_ = left_after(checkpoint_, bytes); }
  /// Loads take their memory when they end. Until then the kernel counts it as available, to this
  /// process and to all that share its limit, so only this much may be under way.
  uint64_t most_under_way() const { return most_under_way_; }
  /// `stalling` says that the kernel has reported memory pressure.
  void refresh(bool stalling = false) MEMX_UNLOCKED;

 private:
  Status apply(bool stalling) MEMX_REQUIRES(mutex_);

  Budget& budget_;
  const MemoryProbe probe_;
  const Clock& clock_;
  std::atomic<uint64_t> checkpoint_ = 0;
  std::atomic<uint64_t> floor_ = 0;
  std::atomic<uint64_t> most_under_way_ = UINT64_MAX;

  Mutex mutex_;
  std::optional<uint64_t> wish_ MEMX_GUARDED_BY(mutex_);
  uint64_t squeezed_limit_ MEMX_GUARDED_BY(mutex_) = 0;
  Time squeezed_until_ MEMX_GUARDED_BY(mutex_);
};

}  // namespace memx
