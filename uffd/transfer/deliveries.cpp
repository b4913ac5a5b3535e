#include "uffd/transfer/deliveries.h"

#include <algorithm>

namespace memx {

Deliveries::Shared Deliveries::start(Lock& lock, const Frame& frame, PageMask pages, Node node,
                                     bool ahead) {
  Shared delivery = std::make_shared<Delivery>(frame, means_, PageSources(pool_, frame, pages));
  delivery->ahead = ahead;
  all_.push_back(delivery);
  const Unlocked unlocked(lock);
  // The engine's thread has no reference, so that a fork cannot meet it giving the buffer back.
  delivery->read.start({node, {}, ahead, true}, [this, &arriving = *delivery] {
    const Lock own(mutex_);
    arriving.arrived = true;
    awaiting_arrival_.wake_all();
  });
  return delivery;
}

Deliveries::Shared Deliveries::find(const Frame& frame, size_t page) const {
  const auto found = std::ranges::find_if(all_, [&](const Shared& delivery) {
    return &delivery->frame == &frame && delivery->pages().has(page);
  });
  return found == all_.end() ? nullptr : *found;
}

bool Deliveries::drop_one(uint64_t stale_before) {
  for (auto at = all_.begin(); at != all_.end(); ++at) {
    const Delivery& delivery = **at;
    if (!delivery.arrived || at->use_count() > 1) continue;
    if (delivery.unseen.any() && delivery.wanted_at >= stale_before) continue;
    all_.erase(at);
    return true;
  }
  return false;
}

void Deliveries::drop_all(Lock& lock, const Region* region) {
  // Only those of this moment, since a thread that multiplies would add others without end.
  std::vector<Shared> doomed;
  std::ranges::copy_if(all_, std::back_inserter(doomed), [&](const Shared& delivery) {
    return region == nullptr || &delivery->frame.region == region;
  });
  for (const Shared& delivery : doomed) {
    wait(lock, *delivery);
    all_.remove(delivery);
  }
}

bool Deliveries::any_under_way() const {
  return !std::ranges::all_of(all_,
                              [](const Shared& delivery) MEMX_LOCKED { return delivery->arrived; });
}

size_t Deliveries::count_in_use() const {
  return std::ranges::count_if(all_,
                               [](const Shared& delivery) { return delivery.use_count() > 1; });
}

}  // namespace memx
