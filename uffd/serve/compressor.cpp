#include "uffd/serve/compressor.h"

namespace memx {

void Compressor::compress(Lock& lock, Region& region, PageRange pages, uint8_t effort) {
  region.resting = true;
  region.for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    moves_.settle(lock, frame);
    recycler_.evict(lock, frame,
                    {.pages = here & frame.evictable(), .only_if_smaller = true, .effort = effort});
    map_relief_.run(lock);
  });
}

Result<uint64_t> Compressor::recompress(Lock& lock, const std::shared_ptr<Region>& region,
                                        PageRange pages, uint8_t effort) {
  // High effort is slow, and a fault on the frame waits for the piece in hand.
  constexpr size_t kPagesAtOnce = 16;
  region->resting = true;
  uint64_t encoded = 0;
  Status status;
  region->for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    FrameTable::wait_for_claim(lock, frame);
    PageMask rest = here & frame.present();
    const PageMask stored = here & frame.restorable() & frame.stored();
    const std::vector<Pool::Info> infos = pool_.describe(frame.blobs(stored));
    auto info = infos.begin();
    for (const size_t page : stored) {
      if ((info++)->size > kPageSize / 2) rest |= PageMask::only(page);
    }
    while (rest.any() && status.ok()) {
      const PageMask run = rest.first_run(kPagesAtOnce);
      rest -= run;
      status = fetcher_.fetch(lock, region, {frame.first_page() + run.first(), run.count()},
                              Fetch::Purpose::kRestore);
      moves_.settle(lock, frame);
      encoded += recycler_.evict(lock, frame,
                                 {.pages = run & frame.evictable(),
                                  .only_if_smaller = true,
                                  .encode_again = true,
                                  .effort = effort});
    }
  });
  MEMX_TRY(status);
  return encoded;
}

void Compressor::sleep(Lock& lock, Region& region, PageRange pages, bool keep_copies) {
  region.resting = true;
  deliveries_.drop_all(lock, &region);
  region.for_each_frame(region.with_padding(pages), [&](Frame& frame, PageMask here) MEMX_LOCKED {
    moves_.settle(lock, frame);
    if (frame.kept() || !keep_copies) recycler_.drop_copies(frame);
    const PageMask leaving = here & frame.evictable();
    frame.mark_slept(leaving);
    recycler_.evict(lock, frame, {.pages = leaving, .cache_unchanged = keep_copies});
  });
  region.seen_at.reset();
  const Unlocked unlocked(lock);
  recycler_.free_spares();
}

}  // namespace memx
