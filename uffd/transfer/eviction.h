// Taking pages out of memory without losing a write.
#pragma once

#include "uffd/memory/governor.h"
#include "uffd/policy/eviction_bars.h"
#include "uffd/table/pager_counters.h"
#include "uffd/transfer/frame_moves.h"
#include "uffd/transfer/sharer.h"
#include "uffd/transfer/stamper.h"

namespace memx {

struct Eviction {
  /// Present and not held; all of a parked frame.
  PageMask pages;
  /// Pages that would be stored raw stay, and become stubborn.
  bool only_if_smaller = false;
  /// Unchanged pages of a model go to the pool as well.
  bool cache_unchanged = false;
  /// Pages are encoded even if a good copy exists.
  bool encode_again = false;
  uint8_t effort = 0;
};

class Evictor {
 public:
  Evictor(FrameTable& table, FaultBackend& backend, Governor& governor, FrameSlots& slots,
          Pool& pool, Accounts& accounts, FrameMoves& moves, Lender& lender, Sharer& sharer,
          Stamper stamper, PagerCounters& counters, const Clock& clock)
      : table_(table),
        backend_(backend),
        governor_(governor),
        slots_(slots),
        pool_(pool),
        accounts_(accounts),
        moves_(moves),
        lender_(lender),
        sharer_(sharer),
        stamper_(stamper),
        counters_(counters),
        clock_(clock) {}

  /// Claims the frame, which must be free. Pages that a device is using stay. A huge page that
  /// leaves becomes a spare. Returns the number of pages encoded.
  size_t evict(Lock& lock, Frame& frame, const Eviction& order) MEMX_LOCKED;

 private:
  class Steps;

  FrameTable& table_;
  FaultBackend& backend_;
  Governor& governor_;
  FrameSlots& slots_;
  Pool& pool_;
  Accounts& accounts_;
  FrameMoves& moves_;
  Lender& lender_;
  Sharer& sharer_;
  const Stamper stamper_;
  PagerCounters& counters_;
  const Clock& clock_;
  EvictionBars bars_ MEMX_GUARDED;
};

}  // namespace memx
