#include "uffd/serve/admission.h"

#include "uffd/serve/strategy.h"

namespace memx {

Room Admission::load(Lock& lock, Frame& frame, const LoadOrder& order, Urgency urgency,
                     bool waking) {
  Loader::Plan plan = loader_.plan(frame, order);
  Need need = plan.need;
  // The policy may yet decide to keep a copy.
  if (residency_.shares().pooled_frames > 0) {
    need.resident_bytes += ((order.pages & frame.in_file()) - frame.stored()).bytes();
  }
  const Room room = reclaimer_.make_room(lock, need, urgency);
  if (room != Room::kEnough) return room;

  RegionStrategy::of(frame.region).place(frame, {order.pages, order.in_stream, waking});
  loader_.start(lock, frame, order, std::move(plan));
  return Room::kEnough;
}

}  // namespace memx
