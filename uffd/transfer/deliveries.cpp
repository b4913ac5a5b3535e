#include "uffd/transfer/deliveries.h"

#include <algorithm>

namespace memx {

Deliveries::Shared Deliveries::start(Lock& lock, const Frame& frame, PageMask pages, Node node,
                                     bool ahead) {
  Shared delivery = std::make_shared<Delivery>(frame, means_, PageSources(pool_, frame, pages));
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
  for (auto at = all_.begin(); at != all_.end();) {
    if (region != nullptr && &(*at)->frame.region != region) {
      ++at;
    } else if ((*at)->arrived) {
      at = all_.erase(at);
    } else {
      lock.wait(awaiting_arrival_);
      at = all_.begin();
    }
  }
}

}  // namespace memx
