// A space's pins and holds.
#include "uffd/frame_moves.h"
#include "uffd/machinery.h"
#include "uffd/pager.h"

namespace memx {
namespace {

/// Calls `action(frame, pages)` for the usable pages of each frame, once that is neither claimed,
/// parked nor watching them. Stops at the first failure.
template <class Action>
Status for_each_open_frame(Machinery& machinery, Lock& lock, Region& region, PageRange range,
                           Action action) {
  for (uint64_t index = range.first / kPagesPerFrame;
       range.count > 0 && index * kPagesPerFrame < range.end(); ++index) {
    Frame& frame = region.frame(index);
    const PageMask pages = PageMask::of(range, index);
    for (settle(machinery, lock, frame); (frame.watched & pages).any();
         settle(machinery, lock, frame)) {
      unwatch(machinery, lock, frame);
    }
    MEMX_TRY(action(frame, pages & region.usable_pages(index)));
    machinery.residency.refile(frame);
  }
  return {};
}

void drop_holds(Machinery& machinery, Frame& frame, PageMask pages) {
  PageMask ended;
  for (const size_t page : frame.held& pages) {
    if (--(*frame.hold_counts)[page] == 0) ended |= PageMask::only(page);
  }
  if (ended.none()) return;
  frame.held -= ended;
  frame.locked -= ended;
  machinery.held_bytes -= ended.bytes();
  machinery.residency.refile(frame);
  machinery.faults.memory_may_be_free();
  if (frame.region.is_heap()) return machinery.sweep.notice(frame);
  if (frame.held.none() && frame.present.any()) {
    machinery.divide_budget(Clock::now());
    machinery.residency.policy().miss(frame);
  }
}

void drop_holds(Machinery& machinery, Region& region, PageRange range) {
  region.for_each_frame(range,
                        [&](Frame& frame, PageMask pages) { drop_holds(machinery, frame, pages); });
}

void drop_locks(Machinery& machinery, Region& region, PageRange range) {
  region.for_each_frame(range, [&](Frame& frame, PageMask pages) {
    pages = pages & frame.locked;
    frame.locked -= pages;
    drop_holds(machinery, frame, pages);
  });
}

}  // namespace

Status Space::pin(PageRange pages) {
  Lock lock(machinery_.mutex);
  MEMX_TRY(for_each_open_frame(machinery_, lock, *region_, pages, [](Frame& frame, PageMask here) {
    frame.prefetched |= here - frame.pinned;
    frame.pinned |= here;
    frame.sealing -= here;
    return Status();
  }));
  return std::make_shared<Fetch>(machinery_, region_, pages, Fetch::Purpose::kRestore)
      ->complete(lock);
}

void Space::unpin(PageRange pages) {
  const Lock lock(machinery_.mutex);
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) {
    if ((frame.pinned & here).none()) return;
    frame.pinned -= here;
    machinery_.residency.refile(frame);
    if (frame.present.any()) machinery_.sweep.notice(frame);
  });
}

Status Space::hold(PageRange pages) {
  Lock lock(machinery_.mutex);
  MEMX_TRY(machinery_.map_relief.make_room_to_hold(lock).in(region_->name()));
  PageRange counted{pages.first, 0};
  Status status =
      for_each_open_frame(machinery_, lock, *region_, pages, [&](Frame& frame, PageMask here) {
        const uint64_t held = machinery_.held_bytes + (here - frame.held).bytes();
        if (held > machinery_.held_bytes &&
            held > machinery_.most_held(machinery_.budget.limit())) {
          return fail(ENOMEM,
                      "{}: holding {} would leave no room to work in the budget of {}; hold less "
                      "at a time, or raise MEMX_BUDGET",
                      region_->name(), format_size(pages.count * kPageSize),
                      format_size(machinery_.budget.limit()));
        }
        machinery_.held_bytes = held;
        if (!frame.hold_counts) frame.hold_counts = std::make_unique<PerPage<uint32_t>>();
        for (const size_t page : here) ++(*frame.hold_counts)[page];
        frame.held |= here;
        if (frame.kept()) machinery_.residency.policy().forget(frame);
        counted.count = std::min(frame.first_page() + kPagesPerFrame, pages.end()) - pages.first;
        return Status();
      });
  if (status.ok()) {
    status =
        std::make_shared<Fetch>(machinery_, region_, pages, Fetch::Purpose::kHold)->complete(lock);
  }
  // A thread that faulted there may have had the frame read ahead, and left parked.
  region_->for_each_frame(counted, [&](Frame& frame, PageMask here) {
    settle(machinery_, lock, frame);
    // Once a device has pinned part of a huge page, it can be neither split nor freed.
    if (frame.huge && !frame.held.full()) {
      sys::split_huge_page(frame.bytes().first(kPageSize));
      frame.huge = false;
    }
    if (status.ok() && (here & frame.poisoned).any()) {
      status = fail(EIO, "{}: page {} is damaged", region_->name(),
                    frame.first_page() + (here & frame.poisoned).first());
    }
  });
  if (!status.ok()) drop_holds(machinery_, *region_, counted);
  return status;
}

Status Space::release(PageRange pages) {
  const Lock lock(machinery_.mutex);
  uint64_t held = 0;
  region_->for_each_frame(
      pages, [&](const Frame& frame, PageMask here) { held += (frame.held & here).count(); });
  if (held != pages.count) {
    return fail(EINVAL, "{}: cannot release a range that is not held", region_->name());
  }
  drop_holds(machinery_, *region_, pages);
  return {};
}

Status Space::lock(PageRange pages) {
  MEMX_TRY(hold(pages));
  const Lock lock(machinery_.mutex);
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) {
    drop_holds(machinery_, frame, here & frame.locked);
    frame.locked |= here & frame.held;
  });
  return {};
}

void Space::unlock(PageRange pages) {
  const Lock lock(machinery_.mutex);
  drop_locks(machinery_, *region_, pages);
}

void Pager::unlock_spaces() {
  const Lock lock(machinery_->mutex);
  for (const auto& [start, region] : machinery_->regions) {
    drop_locks(*machinery_, *region, region->all_pages());
  }
}

}  // namespace memx
