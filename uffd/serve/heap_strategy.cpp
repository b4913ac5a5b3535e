#include "uffd/serve/heap_strategy.h"

namespace memx {

std::optional<FrameQueue> HeapStrategy::queue_for(const Frame& frame) const {
  if ((frame.evictable() - frame.pinned()).none()) return FrameQueue::kGuarded;
  return stays(frame) ? std::optional(FrameQueue::kRecent) : std::nullopt;
}

// An isolated touch restores one page, and so do two in a row, which one access can cause.
void HeapStrategy::follow(Miss& miss, Reader& reader) {
  constexpr std::array<size_t, 5> kWidths{1, 1, 4, 16, kPagesPerFrame};
  const Frame& frame = *miss.frame;
  const uint64_t page = frame.first_page() + miss.page;
  Reader::Stream& stream = reader.stream_in(miss.region->number(), [&](const Reader::Stream& each) {
    return each.next_page == page || each.last_page == page;
  });
  if (stream.faults == 0 || stream.last_page != page) ++stream.faults;
  const size_t step = std::min<size_t>(stream.faults, kWidths.size()) - 1;
  const size_t width = std::min(kWidths[step], residency_.shares().in_heaps.window_pages);
  const PageRange allocation = miss.region->allocation_at(page).value_or(PageRange{page, 1});
  miss.window = frame.parked() ? PageMask::all()
                               : PageMask::between(miss.page, miss.page + width) &
                                     PageMask::of(allocation, frame.index);
  miss.in_stream = kWidths[step] == kPagesPerFrame;

  const PageMask onward =
      ((miss.window | frame.present()) - PageMask::between(0, miss.page)).first_run();
  stream.last_page = page;
  stream.next_page = page + onward.count();
}

void HeapStrategy::read_ahead(Lock& lock, const Miss& miss) {
  if (miss.in_stream) read_ahead_.along_scan(lock, miss);
}

}  // namespace memx
