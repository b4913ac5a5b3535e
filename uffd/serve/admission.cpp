#include "uffd/serve/admission.h"

namespace memx {
namespace {

Want want_of(const Frame& frame, PageMask pages) MEMX_LOCKED {
  if ((pages & frame.held()).any() || (pages & frame.has_copy()).none()) return Want::kGrowth;
  return frame.region.writable() ? Want::kWritableCopy : Want::kReading;
}

}  // namespace

Room Admission::load(Lock& lock, Frame& frame, LoadOrder order, Urgency urgency, Cause cause) {
  // The load may have failed for want of addresses to read into, and one page needs few.
  if (order.waiter && frame.suspect().has(order.waiter->page)) {
    order.pages = PageMask::only(order.waiter->page);
  }
  // A plan for stored pages is too much work to be thrown away at every eviction.
  if ((order.pages & frame.stored()).any() &&
      reclaimer_.free_towards(lock, loader_.least_need(frame, order), urgency)) {
    return Room::kTryAgain;
  }
  Loader::Plan plan = loader_.plan(frame, order);
  Need need = plan.need;
  need.want = want_of(frame, order.pages);
  // The policy may yet decide to keep a copy.
  if (residency_.shares().pooled_frames > 0) {
    need.resident_bytes += ((order.pages & frame.in_file()) - frame.stored()).bytes();
  }
  const Room room = reclaimer_.make_room(lock, need, urgency);
  if (room != Room::kEnough) return room;

  RegionStrategy::of(frame.region).place(frame, {order.pages, order.in_stream, cause});
  loader_.start(lock, frame, order, std::move(plan));
  return Room::kEnough;
}

}  // namespace memx
