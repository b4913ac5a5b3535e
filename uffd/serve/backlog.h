// The requests to compress that are left to the keeper.
#pragma once

#include <deque>

#include "uffd/reclaim/alarm.h"
#include "uffd/reclaim/recycler.h"

namespace memx {

class Backlog {
 public:
  Backlog(FrameMoves& moves, Recycler& recycler, Alarm& alarm)
      : moves_(moves), recycler_(recycler), alarm_(alarm) {}

  bool any() const MEMX_LOCKED { return !seals_.empty(); }
  /// Its queue is outside the budget, so it must not grow further.
  bool is_full() const MEMX_LOCKED { return seals_.size() >= 4096; }

  /// The pages are to be compressed, unless they are pinned or freed first.
  void add_seal(std::shared_ptr<Region> region, PageRange pages) MEMX_LOCKED;
  /// Waits for the region's seals. Returns the number that are still pending.
  size_t flush(Lock& lock, const Region& region, std::chrono::milliseconds patience) MEMX_LOCKED;

  /// The keeper's step. Returns whether it did something.
  bool seal(Lock& lock) MEMX_LOCKED;

 private:
  struct Seal {
    std::shared_ptr<Region> region;
    PageRange pages;
  };

  size_t pending_seals(const Region& region) const MEMX_LOCKED;

  FrameMoves& moves_;
  Recycler& recycler_;
  Alarm& alarm_;
  std::deque<Seal> seals_ MEMX_GUARDED;
  Sleepers flushers_ MEMX_GUARDED;
};

}  // namespace memx
