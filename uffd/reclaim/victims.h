// Finds what is to leave memory, in the order that policy/victim_order.h gives.
#pragma once

#include "uffd/memory/frame_slots.h"
#include "uffd/memory/residency.h"
#include "uffd/policy/victim_order.h"
#include "uffd/reclaim/spiller.h"

namespace memx {

struct Victim {
  enum class Kind { kNone, kPages, kCachedCopies, kSpill };
  Kind kind = Kind::kNone;
  Frame* frame = nullptr;
  PageMask pages = {};
};

/// Never names a claimed frame's pages, held ones, or those that a thread is about to use.
class Victims {
 public:
  Victims(const FrameTable& table, const FrameSlots& slots, const Accounts& accounts,
          Residency& residency, const Spiller& spiller)
      : table_(table),
        slots_(slots),
        accounts_(accounts),
        residency_(residency),
        spiller_(spiller) {}

  bool has_excess() const MEMX_LOCKED { return residency_.owned_is_over_limit(); }
  Victim excess(Time now) const MEMX_LOCKED;
  Victim easy(Time now, bool for_read_ahead) const MEMX_LOCKED;
  Victim any(Time now) const MEMX_LOCKED;

 private:
  /// Takes the pool's mutex only if `may_spill`.
  Holdings holdings(Time now, bool may_spill) const MEMX_LOCKED;
  Victim first_of(const VictimOrder& order, Time now) const MEMX_LOCKED;
  Victim from(VictimSource source, Time now) const MEMX_LOCKED;
  uint64_t bytes_behind() const MEMX_LOCKED;
  Victim left_behind(Time now) const MEMX_LOCKED;
  Victim oldest_in(FrameQueue queue, Time now, bool with_pins) const MEMX_LOCKED;
  enum class Sparing { kPinsAndLatestUses, kLatestUses, kPinsAndStruggles };
  Victim part_of(Frame& frame, Time now, Sparing sparing) const MEMX_LOCKED;

  const FrameTable& table_;
  const FrameSlots& slots_;
  const Accounts& accounts_;
  Residency& residency_;
  const Spiller& spiller_;
};

}  // namespace memx
