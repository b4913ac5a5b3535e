// Returns pages to the state in which they have never been touched.
#pragma once

#include "uffd/reclaim/idle_sweep.h"

namespace memx {

class Eraser {
 public:
  enum class Pins { kDrop, kKeep };

  Eraser(FrameTable& table, Accounts& accounts, Residency& residency, FrameMoves& moves,
         IdleSweep& sweep)
      : table_(table), accounts_(accounts), residency_(residency), moves_(moves), sweep_(sweep) {}

  /// Frees their memory and stored copies, and ends their holds.
  void erase(Lock& lock, Region& region, PageRange pages, Pins pins = Pins::kDrop) MEMX_LOCKED;

 private:
  FrameTable& table_;
  Accounts& accounts_;
  Residency& residency_;
  FrameMoves& moves_;
  IdleSweep& sweep_;
};

}  // namespace memx
