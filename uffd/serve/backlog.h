// The requests that are left to the keeper.
#pragma once

#include <deque>

#include "uffd/serve/fetch.h"

namespace memx {

class Backlog {
 public:
  Backlog(FrameMoves& moves, Recycler& recycler, Alarm& alarm, Fetcher& fetcher)
      : moves_(moves), recycler_(recycler), alarm_(alarm), fetcher_(fetcher) {}

  bool any() const MEMX_LOCKED { return !prefetches_.empty() || !seals_.empty(); }
  /// Its queues are outside the budget, so they must not grow further.
  bool is_full() const MEMX_LOCKED { return prefetches_.size() + seals_.size() >= 4096; }

  void add_prefetch(std::shared_ptr<Region> region, PageRange pages) MEMX_LOCKED;
  /// The pages are to be compressed, unless they are pinned or freed first.
  void add_seal(std::shared_ptr<Region> region, PageRange pages) MEMX_LOCKED;
  /// Waits for the region's seals. Returns the number that are still pending.
  size_t flush(Lock& lock, const Region& region, std::chrono::milliseconds patience) MEMX_LOCKED;

  // The keeper's steps. Each returns whether it did something.
  bool prefetch(Lock& lock) MEMX_LOCKED;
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
  Fetcher& fetcher_;
  std::deque<std::shared_ptr<Fetch>> prefetches_ MEMX_GUARDED;
  std::deque<Seal> seals_ MEMX_GUARDED;
};

}  // namespace memx
