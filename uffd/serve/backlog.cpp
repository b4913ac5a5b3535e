#include "uffd/serve/backlog.h"

namespace memx {

void Backlog::add_seal(std::shared_ptr<Region> region, PageRange pages) {
  region->resting = true;
  region->for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    frame.begin_sealing(here & region->usable_pages(frame.index));
  });
  if (pages.count == 0) return;
  seals_.push_back({std::move(region), pages});
  alarm_.wake_now();
}

size_t Backlog::pending_seals(const Region& region) const {
  return std::count_if(seals_.begin(), seals_.end(),
                       [&](const Seal& seal) { return seal.region.get() == &region; });
}

size_t Backlog::flush(Lock& lock, const Region& region, std::chrono::milliseconds patience) {
  // The caller's patience is in real time, whatever the pager's clock says.
  const Time deadline = Clock::steady().now() + patience;
  for (Duration left = patience; left > Duration::zero() && pending_seals(region) > 0;
       left = deadline - Clock::steady().now()) {
    lock.wait_for(flushers_, left);
  }
  return pending_seals(region);
}

bool Backlog::seal(Lock& lock) {
  if (seals_.empty()) return false;
  const auto [region, pages] = seals_.front();
  const uint64_t index = pages.first / kPagesPerFrame;
  Frame* frame = region->closed ? nullptr : region->find_frame(index);
  const PageMask here = PageMask::of(pages, index);
  if (frame != nullptr && (frame->sealing() & here).any()) {
    if (frame->busy()) return false;
    if (frame->parked()) {
      moves_.unpark(lock, *frame);
      return true;
    }
    const PageMask sealed = frame->sealing() & here & frame->evictable();
    frame->end_sealing(here);
    recycler_.evict(lock, *frame, {.pages = sealed, .only_if_smaller = true});
  }
  seals_.front().pages = {pages.first + here.count(), pages.count - here.count()};
  if (seals_.front().pages.count == 0 || region->closed) {
    seals_.pop_front();
    flushers_.wake_all();
  }
  return true;
}

}  // namespace memx
