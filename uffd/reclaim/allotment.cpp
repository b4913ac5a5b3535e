#include "uffd/reclaim/allotment.h"

namespace memx {

const Shares& Allotment::divide(Time now) {
  pace_.update();
  governor_.set_floor(accounts_.held_bytes() + budget_.limit() - most_held(budget_.limit()));
  const double disk_rate = disk_.meter().rate();
  const double decode_rate = decode_meter_.rate();
  const double latency = std::chrono::duration<double>(disk_.latency()).count() +
                         (decode_rate > 0 ? kFrameSize / decode_rate : 0);
  starvation_.note(residency_.policy().now(), table_.stalls().any(now), now);
  const Shares& shares =
      residency_.divide({.readers = readers_.count(),
                         .depth = depth_for(disk_rate, latency),
                         .ring_against_waits = starvation_.frames(),
                         .disk_rate = disk_rate,
                         .decode_rate = decode_rate * pace_.decoding_cores(),
                         .disk_utilization = disk_.meter().utilization()},
                        {.forms = packer_.forms(), .cores = pace_.cores()}, reserve(), now);
  const size_t ahead = std::max(shares.in_models.read_ahead,
                                shares.in_heaps.read_ahead * std::max<size_t>(readers_.count(), 1));
  disk_.limit_read_ahead(std::max({size_t{2}, ahead / 2, residency_.product_shares().buffers / 3}));
  good_until_ = now + std::chrono::milliseconds(2);
  good_for_calls_ = std::clamp<size_t>(budget_.limit() / kFrameSize / 16, 1, 64);
  good_for_readers_ = readers_.count();
  return shares;
}

const Shares& Allotment::refresh(Time now) {
  if (now >= good_until_ || good_for_calls_ == 0 || readers_.count() > good_for_readers_) {
    return divide(now);
  }
  --good_for_calls_;
  return shares();
}

void Allotment::want_ahead(size_t frames) {
  if (const Time now = clock_.now(); residency_.want_ahead(frames, now)) divide(now);
}

uint64_t Allotment::most_held(uint64_t limit) const {
  constexpr uint64_t kRoomToWork = 3 * kFrameSize;
  return left_after(limit, budget_.used(Budget::Use::kBookkeeping) +
                               budget_.used(Budget::Use::kPinned) + reserve_under(limit) +
                               kRoomToWork);
}

}  // namespace memx
