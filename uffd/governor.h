// Keeps the budget's limit within the memory that the machine can spare.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>

#include "core/budget.h"
#include "core/host/memory_facts.h"

namespace memx {

/// Thread-safe. set_wish() and refresh() read files, so they are made without the pager's mutex.
class Governor {
 public:
  Governor(Budget& budget, MemoryProbe probe) : budget_(budget), probe_(std::move(probe)) {}

  /// The user's budget, or none. Fails if there is none and the machine's memory is unknown.
  Status set_wish(std::optional<uint64_t> bytes);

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
  /// `stalling` says that the kernel has reported memory pressure.
  void refresh(bool stalling = false);

 private:
  Status apply(bool stalling);

  Budget& budget_;
  const MemoryProbe probe_;
  std::atomic<uint64_t> checkpoint_ = 0;
  std::atomic<uint64_t> floor_ = 0;
  std::atomic<uint64_t> most_under_way_ = UINT64_MAX;
  std::atomic<bool> counts_mappings_ = false;

  std::mutex mutex_;
  std::optional<uint64_t> wish_;
  uint64_t squeezed_limit_ = 0;
  std::chrono::steady_clock::time_point squeezed_until_;
};

}  // namespace memx
