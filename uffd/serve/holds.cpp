#include "uffd/serve/holds.h"

#include "uffd/serve/strategy.h"

namespace memx {

template <class Action>
Status Holds::for_each_open_frame(Lock& lock, Region& region, PageRange range, Action action) {
  for (uint64_t index = range.first / kPagesPerFrame;
       range.count > 0 && index * kPagesPerFrame < range.end(); ++index) {
    Frame& frame = region.frame(index);
    const PageMask pages = PageMask::of(range, index);
    for (moves_.settle(lock, frame);; moves_.settle(lock, frame)) {
      if (moves_.loan_bars_holds(frame)) {
        moves_.take_back(lock, frame);
      } else if ((frame.watched() & pages).any()) {
        sweep_.unwatch(lock, frame);
      } else {
        break;
      }
    }
    MEMX_TRY(action(frame, pages & region.usable_pages(index)));
    accounts_.refile(frame);
  }
  return {};
}

void Holds::drop_holds(Frame& frame, PageMask pages) {
  if (frame.release_holds(pages).none()) return;
  accounts_.refile(frame);
  queue_.memory_may_be_free();
  RegionStrategy::of(frame.region).holds_ended(frame);
}

void Holds::drop_holds(Region& region, PageRange range) {
  region.for_each_frame(
      range, [&](Frame& frame, PageMask pages) MEMX_LOCKED { drop_holds(frame, pages); });
}

Status Holds::pin(Lock& lock, const std::shared_ptr<Region>& region, PageRange pages) {
  const auto pin_frame = [](Frame& frame, PageMask here) MEMX_LOCKED {
    frame.pin(here);
    return Status();
  };
  MEMX_TRY(for_each_open_frame(lock, *region, pages, pin_frame));
  return fetcher_.fetch(lock, region, pages, Fetch::Purpose::kRestore);
}

void Holds::unpin(Region& region, PageRange pages) {
  region.for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    if ((frame.pinned() & here).none()) return;
    frame.unpin(here);
    accounts_.refile(frame);
    if (frame.present().any()) sweep_.notice(frame);
  });
}

Status Holds::hold(Lock& lock, const std::shared_ptr<Region>& region, PageRange pages) {
  MEMX_TRY(map_relief_.make_room_to_hold(lock).in(region->name()));
  PageRange counted{pages.first, 0};
  const auto hold_frame = [&](Frame& frame, PageMask here) MEMX_LOCKED {
    const uint64_t more = (here - frame.held()).bytes();
    if (more > 0 && accounts_.held_bytes() + more > allotment_.most_held(budget_.limit())) {
      return fail(ENOMEM,
                  "{}: holding {} would leave no room to work in the budget of {}; hold less "
                  "at a time, or raise MEMX_BUDGET",
                  region->name(), format_size(pages.count * kPageSize),
                  format_size(budget_.limit()));
    }
    frame.hold(here);
    residency_.unkeep(frame);
    counted.count = std::min(frame.first_page() + kPagesPerFrame, pages.end()) - pages.first;
    return Status();
  };
  Status status = for_each_open_frame(lock, *region, pages, hold_frame);
  if (status.ok()) status = fetcher_.fetch(lock, region, pages, Fetch::Purpose::kHold);
  // A thread that faulted there may have had the frame read ahead, and left parked.
  region->for_each_frame(counted, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    moves_.settle(lock, frame);
    // Once a device has pinned part of a huge page, it can be neither split nor freed.
    if (frame.huge() && !frame.held().full()) {
      sys::split_huge_page(frame.bytes().first(kPageSize));
      frame.split_huge_page();
    }
    if (const PageMask damaged = here & frame.poisoned(); status.ok() && damaged.any()) {
      status =
          fail(EIO, "{}: page {} is damaged", region->name(), frame.first_page() + damaged.first());
    }
  });
  if (!status.ok()) drop_holds(*region, counted);
  return status;
}

Status Holds::release(Region& region, PageRange pages) {
  uint64_t held = 0;
  region.for_each_frame(pages, [&](const Frame& frame, PageMask here)
                                   MEMX_LOCKED { held += (frame.held() & here).count(); });
  if (held != pages.count) {
    return fail(EINVAL, "{}: cannot release a range that is not held", region.name());
  }
  drop_holds(region, pages);
  return {};
}

Status Holds::lock(Lock& lock, const std::shared_ptr<Region>& region, PageRange pages) {
  MEMX_TRY(hold(lock, region, pages));
  region->for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    drop_holds(frame, here & frame.locked());
    frame.mark_locked(here);
  });
  return {};
}

void Holds::unlock(Region& region, PageRange pages) {
  region.for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    const PageMask locked = here & frame.locked();
    frame.unmark_locked(locked);
    drop_holds(frame, locked);
  });
}

}  // namespace memx
