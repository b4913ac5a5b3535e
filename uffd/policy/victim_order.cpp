#include "uffd/policy/victim_order.h"

#include <algorithm>

#include "core/units.h"

namespace memx {
namespace {

using enum VictimSource;

VictimSource only_if(bool condition, VictimSource source) { return condition ? source : kNone; }

// The pool is colder than anything resident, but holds more per byte: it gets a quarter.
VictimSource owned_source(const Holdings& holdings) {
  const bool pool_is_large =
      holdings.owned_in_pool > std::max<uint64_t>(holdings.owned / 4, kFrameSize);
  return (pool_is_large || holdings.pool_is_full) && holdings.spillable_segments > 0 ? kSpill
                                                                                     : kRecent;
}

}  // namespace

VictimOrder excess_victims(const Holdings& holdings, const Shares& shares) {
  return {only_if(holdings.owned > shares.owned_limit, owned_source(holdings))};
}

VictimOrder easy_victims(const Holdings& holdings, const Shares& shares, bool for_read_ahead) {
  const VictimSource excess = excess_victims(holdings, shares).front();
  const bool surplus = holdings.behind > shares.behind;
  // Where threads get only windows, the ring is too small to hold all that they are using.
  return {kDormantCopies,
          only_if(excess == kRecent, kRecent),
          kWrongGuess,
          only_if(surplus && shares.in_models.whole_frames(), kLeftBehind),
          only_if(surplus || !for_read_ahead, kPassing),
          only_if(excess == kSpill, kSpill)};
}

VictimOrder all_victims(const Holdings& holdings) {
  // With a single segment the pool is at its smallest: spilling it would only open another.
  const bool pins_go = holdings.spillable_segments <= 1;
  return {kAhead,
          kKept,
          kPooledCopies,
          owned_source(holdings),
          only_if(pins_go, kGuardedWithPins),
          only_if(pins_go, kRecentWithPins),
          only_if(pins_go, kPassingWithPins),
          only_if(holdings.spillable_segments > 0, kSpill)};
}

}  // namespace memx
