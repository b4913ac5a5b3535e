#include "uffd/reclaim/allotment.h"

namespace memx {

const Shares& Allotment::divide(Time now) {
  pace_.update();
  governor_.set_floor(accounts_.held_bytes() + budget_.limit() - most_held(budget_.limit()));
  const Shares& shares =
      residency_.divide({.readers = readers_.count(),
                         .disk_rate = disk_.meter().rate(),
                         .decode_rate = decode_meter_.rate() * pace_.decoding_cores(),
                         .disk_utilization = disk_.meter().utilization()},
                        reserve(), now);
  disk_.limit_read_ahead(
      std::max<size_t>(2, shares.read_ahead * std::max<size_t>(readers_.count(), 1) / 2));
  return shares;
}

uint64_t Allotment::most_held(uint64_t limit) const {
  constexpr uint64_t kRoomToWork = 3 * kFrameSize;
  return left_after(limit, budget_.used(Budget::Use::kBookkeeping) +
                               budget_.used(Budget::Use::kPinned) + reserve_under(limit) +
                               kRoomToWork);
}

}  // namespace memx
