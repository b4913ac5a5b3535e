#include "uffd/serve/inspector.h"

namespace memx {

StoredSummary Inspector::summarize(const Region& region, PageRange pages) const {
  StoredSummary summary;
  Lock lock(mutex_);
  region.for_each_frame(pages, [&](const Frame& frame, PageMask here) MEMX_LOCKED {
    FrameTable::wait_for_claim(lock, frame);
    const PageMask stored = (here & frame.stored()) - frame.present();
    for (const Pool::Info& info : pool_.describe(frame.blobs(stored))) {
      const uint8_t family = codec_family(info.codec);
      ++summary.pages;
      summary.bytes += info.size;
      if (family != 0 && summary.family_pages++ == 0) summary.first_family = family;
    }
  });
  return summary;
}

Census Inspector::census(const Region& region, PageRange pages) const {
  constexpr uint64_t kFramesAtOnce = 16;
  Census census;
  const uint64_t end = divide_up(pages.end(), kPagesPerFrame);
  for (uint64_t index = pages.first / kPagesPerFrame; index < end;) {
    const Lock lock(mutex_);
    for (const uint64_t stop = std::min(end, index + kFramesAtOnce); index < stop; ++index) {
      PageMask rest = PageMask::of(pages, index) & region.usable_pages(index);
      const Frame* frame = region.find_frame(index);
      if (frame == nullptr) {
        if (region.image() != nullptr) census.unchanged_pages += rest.count();
      } else {
        census.resident_pages += (rest & frame->present()).count();
        rest -= frame->present();
        // Under a claim a page may be mapped, and written, before the record says so.
        if (!frame->busy()) census.unchanged_pages += (rest & frame->in_file()).count();
        for (const Pool::Info& info : pool_.describe(frame->blobs(rest & frame->stored()))) {
          ++(info.spilled ? census.spilled_pages : census.pool_pages);
          (info.spilled ? census.spilled_bytes : census.pool_bytes) += info.size;
        }
        rest -= frame->stored();
      }
      (region.image() != nullptr ? census.disk_pages : census.untouched_pages) += rest.count();
    }
  }
  census.disk_pages += census.spilled_pages;
  return census;
}

}  // namespace memx
