#include "uffd/reclaim/prober.h"

namespace memx {

void Prober::run(Lock& lock) {
  KeepPolicy& policy = residency_.policy();
  while (KeepPolicy::Entry* entry = policy.take_probe()) {
    auto& frame = static_cast<Frame&>(*entry);
    // A frame that has been through a fork cannot be parked, and a lent one only as a copy. Routine
    // is worth neither.
    const bool too_dear =
        (frame.shared().any() || frame.loan() != nullptr) && can_park_ && !policy.has_more_probes();
    if (frame.busy() || too_dear || Readers::spared(frame, clock_.now()).any()) {
      policy.touch(frame);
    } else if (!frame.parked() && !moves_.park(lock, frame)) {
      recycler_.evict(lock, frame, {.pages = frame.evictable()});
    }
  }
}

}  // namespace memx
