// The calls that take a space's pages out of memory.
#include "uffd/transfer/eviction.h"
#include "uffd/transfer/frame_moves.h"
#include "uffd/machinery.h"
#include "uffd/space.h"

namespace memx {

void Space::compress(PageRange pages, uint8_t effort) {
  Lock lock(machinery_.mutex);
  region_->resting = true;
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) {
    settle(machinery_, lock, frame);
    evict(
        machinery_, lock, frame,
        {.pages = (here & frame.present) - frame.held, .only_if_smaller = true, .effort = effort});
    machinery_.map_relief.run(lock);
  });
}

void Space::compress_later(PageRange pages) {
  Lock lock(machinery_.mutex);
  if (machinery_.keeper.is_backlogged()) {
    lock.unlock();
    return compress(pages, 0);
  }
  region_->resting = true;
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) {
    frame.sealing |= here & region_->usable_pages(frame.index);
  });
  if (pages.count > 0) machinery_.keeper.add_seal(region_, pages);
}

size_t Space::flush(std::chrono::milliseconds patience) {
  Lock lock(machinery_.mutex);
  machinery_.changed.wait_for(lock, patience,
                              [&] { return machinery_.keeper.pending_seals(*region_) == 0; });
  return machinery_.keeper.pending_seals(*region_);
}

Result<uint64_t> Space::recompress(PageRange pages, uint8_t effort) {
  // High effort is slow, and a fault on the frame waits for the piece in hand.
  constexpr size_t kPagesAtOnce = 16;
  Lock lock(machinery_.mutex);
  region_->resting = true;
  uint64_t encoded = 0;
  Status status;
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) {
    machinery_.wait_for_claim(lock, frame);
    PageMask rest = here & frame.present;
    for (const size_t page : here& frame.restorable() & frame.stored) {
      if (machinery_.pool.info((*frame.blobs)[page]).size > kPageSize / 2)
        rest |= PageMask::only(page);
    }
    while (rest.any() && status.ok()) {
      const PageMask run = rest.first_run(kPagesAtOnce);
      rest -= run;
      status = std::make_shared<Fetch>(machinery_, region_,
                                       PageRange{frame.first_page() + run.first(), run.count()},
                                       Fetch::Purpose::kRestore)
                   ->complete(lock);
      settle(machinery_, lock, frame);
      encoded += evict(machinery_, lock, frame,
                       {.pages = (run & frame.present) - frame.held,
                        .only_if_smaller = true,
                        .encode_again = true,
                        .effort = effort});
    }
  });
  MEMX_TRY(status);
  return encoded;
}

void Space::sleep(PageRange pages, Depth depth) {
  Lock lock(machinery_.mutex);
  pages = region_->with_padding(pages);
  region_->resting = true;
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) {
    settle(machinery_, lock, frame);
    if (frame.kept() || depth == Depth::kDisk) {
      machinery_.residency.policy().forget(frame);
      machinery_.residency.drop_blobs(frame, frame.cached());
      machinery_.residency.refile(frame);
    }
    const PageMask leaving = (here & frame.present) - frame.held;
    frame.slept |= leaving;
    evict(machinery_, lock, frame, {.pages = leaving, .cache_unchanged = depth == Depth::kPool});
  });
  region_->seen_at.reset();
  lock.unlock();
  machinery_.slots.trim(0);
  machinery_.buffers.trim();
}

}  // namespace memx
