#include "uffd/serve/allocations.h"

namespace memx {

void Allocations::allocate(Region& region, PageRange pages, Hint hint) {
  region.add_allocation(pages, hint);
  accounts_.recharge(region);
  if (budget_.used() > budget_.limit()) alarm_.wake_now();
}

void Allocations::free(Lock& lock, Region& region, PageRange pages) {
  region.remove_allocation(pages);
  accounts_.recharge(region);
  eraser_.erase(lock, region, pages);
  map_relief_.run(lock);
  recycler_.limit_spares(lock);
}

Status Allocations::zero(Lock& lock, Region& region, PageRange pages) {
  bool held = false;
  region.for_each_frame(pages, [&](const Frame& frame, PageMask here)
                                   MEMX_LOCKED { held = held || (frame.held() & here).any(); });
  if (held) return fail(EINVAL, "{}: cannot discard a range that is held", region.name());
  eraser_.erase(lock, region, pages, Eraser::Pins::kKeep);
  map_relief_.run(lock);
  recycler_.limit_spares(lock);
  return {};
}

Status Allocations::adopt(Lock& lock, Region& region, uint64_t page, EncodedPage encoded,
                          bool counts_as_compression) {
  MEMX_TRY(reclaimer_.wait_for_room(lock, {.resident_bytes = kPageSize}));
  MEMX_TRY(reclaimer_.check_room());
  std::optional<Pool::Stored> blob;
  {
    const Unlocked unlocked(lock);
    blob = pool_.put(encoded, Pool::Kind::kOwned, numa_.current_node());
  }
  if (!blob) return fail(ENOMEM, "no addresses are left for the compressed pool");

  Frame& frame = region.frame(page / kPagesPerFrame);
  FrameTable::wait_for_claim(lock, frame);
  const size_t index = page % kPagesPerFrame;
  if (!(region.usable_pages(frame.index) - frame.present() - frame.stored()).has(index)) {
    pool_.release({&blob->id, 1});
    return fail(EINVAL, "the allocation was used or freed while it was being filled");
  }
  accounts_.attach_blobs(frame, PageMask::only(index), {&*blob, 1});
  accounts_.refile(frame);
  if (!counts_as_compression) return {};
  region.counters.count_compression(blob->codec, blob->size, region.hints(frame.index)[index].role,
                                    blob->duplicate);
  return {};
}

}  // namespace memx
