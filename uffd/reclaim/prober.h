// Unmaps the kept frames that the policy wants to see the use of.
#pragma once

#include "uffd/reclaim/recycler.h"

namespace memx {

class Prober {
 public:
  /// `can_park` says that the back end moves pages.
  Prober(Residency& residency, FrameMoves& moves, Recycler& recycler, bool can_park,
         const Clock& clock)
      : residency_(residency),
        moves_(moves),
        recycler_(recycler),
        can_park_(can_park),
        clock_(clock) {}

  /// Makes the probes that are due.
  void run(Lock& lock) MEMX_LOCKED;

 private:
  Residency& residency_;
  FrameMoves& moves_;
  Recycler& recycler_;
  const bool can_park_;
  const Clock& clock_;
};

}  // namespace memx
