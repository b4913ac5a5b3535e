// Pins, holds and locks. Space says what each call promises.
#pragma once

#include "uffd/reclaim/idle_sweep.h"
#include "uffd/serve/fault_queue.h"
#include "uffd/serve/fetch.h"

namespace memx {

class Holds {
 public:
  Holds(const Budget& budget, Accounts& accounts, Residency& residency, FrameMoves& moves,
        const Allotment& allotment, MapRelief& map_relief, IdleSweep& sweep, FaultQueue& queue,
        Fetcher& fetcher)
      : budget_(budget),
        accounts_(accounts),
        residency_(residency),
        moves_(moves),
        allotment_(allotment),
        map_relief_(map_relief),
        sweep_(sweep),
        queue_(queue),
        fetcher_(fetcher) {}

  Status pin(Lock& lock, const std::shared_ptr<Region>& region, PageRange pages) MEMX_LOCKED;
  void unpin(Region& region, PageRange pages) MEMX_LOCKED;
  Status hold(Lock& lock, const std::shared_ptr<Region>& region, PageRange pages) MEMX_LOCKED;
  Status release(Region& region, PageRange pages) MEMX_LOCKED;
  Status lock(Lock& lock, const std::shared_ptr<Region>& region, PageRange pages) MEMX_LOCKED;
  void unlock(Region& region, PageRange pages) MEMX_LOCKED;

 private:
  /// Calls `action(frame, pages)` for the usable pages of each frame, once that is neither claimed,
  /// parked nor watching them. Stops at the first failure.
  template <class Action>
  Status for_each_open_frame(Lock& lock, Region& region, PageRange range, Action action)
      MEMX_LOCKED;
  void drop_holds(Frame& frame, PageMask pages) MEMX_LOCKED;
  void drop_holds(Region& region, PageRange range) MEMX_LOCKED;

  const Budget& budget_;
  Accounts& accounts_;
  Residency& residency_;
  FrameMoves& moves_;
  const Allotment& allotment_;
  MapRelief& map_relief_;
  IdleSweep& sweep_;
  FaultQueue& queue_;
  Fetcher& fetcher_;
};

}  // namespace memx
