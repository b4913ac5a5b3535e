// Keeps the budget's limit within the memory that the machine can spare.
#pragma once

#include <optional>

#include "core/budget.h"
#include "core/clock.h"
#include "core/host/memory_facts.h"
#include "core/mutex.h"
#include "uffd/table/lock.h"

namespace memx {

/// What memory is wanted for. Each may go further over the budget than the one before, so that
/// what has been written can still be read when no more can be written.
enum class Want {
  /// Pages that were never touched, holds and pinned memory. They leave all of the headroom.
  kGrowth,
  /// Stored pages that may be written, and then cannot be dropped. They leave half of it.
  kWritableCopy,
  /// The same after a SIGBUS, since writing over stored pages may have used that half up.
  kRescue,
  /// What can always be dropped again: read-only pages and buffers.
  kReading,
};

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
  /// A limit on writable mappings gains nothing when a pool segment or a read-only page goes, so
  /// under one every load is growth.
  void note_load(uint64_t bytes) {
    if (counts_mappings_) note_unshared(bytes);
  }
  /// Loads take their memory when they end. Until then the kernel counts it as available, to this
  /// process and to all that share its limit, so only this much may be under way.
  uint64_t most_under_way() const { return most_under_way_; }
  /// The most that memx may use in all, when nothing can be evicted.
  uint64_t ceiling(Want want) const;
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
  /// As of the latest facts.
  std::atomic<uint64_t> within_reach_ = 0;
  std::atomic<uint64_t> headroom_ = 0;
  std::atomic<bool> counts_mappings_ = false;

  Mutex mutex_;
  std::optional<uint64_t> wish_ MEMX_GUARDED_BY(mutex_);
  /// The limit that the latest facts allowed.
  std::optional<uint64_t> affordable_ MEMX_GUARDED_BY(mutex_);
  uint64_t squeezed_limit_ MEMX_GUARDED_BY(mutex_) = 0;
  Time squeezed_until_ MEMX_GUARDED_BY(mutex_);
};

}  // namespace memx
