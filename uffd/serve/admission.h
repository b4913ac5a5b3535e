// The one way to a load: first room, then a place, then the transfer.
#pragma once

#include "uffd/reclaim/reclaimer.h"
#include "uffd/serve/strategy.h"
#include "uffd/transfer/load.h"

namespace memx {

class Admission {
 public:
  Admission(const Residency& residency, Loader& loader, Reclaimer& reclaimer)
      : residency_(residency), loader_(loader), reclaimer_(reclaimer) {}

  /// Starts the load if there is room, which gives kEnough; the mutex may then have been released.
  /// The frame must be free, and the caller must have a reference to its region.
  Room load(Lock& lock, Frame& frame, LoadOrder order, Urgency urgency, Cause cause = Cause::kUse)
      MEMX_LOCKED;
  /// A copy of a lent frame adds nothing to the budget, but does to the machine's use, so the limit
  /// may have to fall first.
  Room room_for_copy(Lock& lock) MEMX_LOCKED {
    return reclaimer_.make_room(lock, {.want = Want::kWritableCopy}, Urgency::kDemand);
  }

 private:
  const Residency& residency_;
  Loader& loader_;
  Reclaimer& reclaimer_;
};

}  // namespace memx
