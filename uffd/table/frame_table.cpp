#include "uffd/table/frame_table.h"

namespace memx {

void FrameTable::add(const std::shared_ptr<Region>& region) {
  regions_[region->bytes().data()] = region;
}

std::shared_ptr<Region> FrameTable::region_at(const std::byte* address) const {
  auto after = regions_.upper_bound(address);
  if (after == regions_.begin()) return nullptr;
  const auto& [start, region] = *--after;
  return address < start + region->bytes().size() ? region : nullptr;
}

void FrameTable::claim(Frame& frame, std::optional<Time> faulted_at) {
  frame.begin_claim(clock_.now());
  ++frame.region.claims;
  ++claims_;
  if (faulted_at) stall(frame, *faulted_at);
}

void FrameTable::release(Lock& lock, Frame& frame, Time read_until) {
  frame.end_claim();
  if (--frame.region.claims == 0) awaiting_quiet_.wake_all();
  --claims_;
  listener_.claim_ended(frame);
  frame.visitors.callers_.wake_all();
  lock.memory_may_be_free();
  if (Stalls::waiting_for(frame) == 0) return;

  // Those whose page is still missing fault again.
  stalls_.end(frame, clock_.now(), read_until);
  listener_.stalls_ended();
  const MutableBytes range = frame.bytes();
  const Unlocked unlocked(lock);
  backend_.wake(range);
}

void FrameTable::forget_waiters() {
  mutex_.forget_waiters();
  awaiting_quiet_.forget();
  stalls_ = {};
}

void FrameTable::audit() const {
  size_t claims = 0;
  size_t stalled = 0;
  for (const auto& [start, region] : regions_) {
    size_t busy = 0;
    region->for_each_frame(region->all_pages(), [&](const Frame& frame, PageMask) MEMX_LOCKED {
      frame.audit();
      MEMX_CHECK(frame.busy() || Stalls::waiting_for(frame) == 0);
      MEMX_CHECK(frame.busy() || !frame.visitors.callers_.any());
      busy += frame.busy() ? 1 : 0;
      stalled += Stalls::waiting_for(frame);
    });
    MEMX_CHECK(busy == region->claims);
    claims += busy;
  }
  MEMX_CHECK(claims == claims_ && stalled == stalls_.threads());
}

}  // namespace memx
