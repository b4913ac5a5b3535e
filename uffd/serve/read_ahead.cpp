#include "uffd/serve/read_ahead.h"

#include "uffd/transfer/load.h"
#include "uffd/machinery.h"

namespace memx {
namespace {

/// False if read-ahead should stop here.
bool load_ahead(Machinery& machinery, Lock& lock, Frame& frame, Node node, bool park) {
  for (;;) {
    if (frame.region.closed || frame.region.resting || machinery.faults.has_queue()) return false;
    if (frame.ahead) machinery.residency.freshen(frame);
    // The second test keeps a free() that has begun from being undone.
    if (frame.busy || !(frame.restorable() & frame.region.usable_pages(frame.index)).full())
      return true;
    const Room room = start_load(machinery, lock, frame,
                                 {.pages = PageMask::all(),
                                  .node = node,
                                  .urgency = Urgency::kSpeculative,
                                  .in_stream = true,
                                  .ahead = true,
                                  .park = park});
    if (room == Room::kTryAgain) continue;
    if (room == Room::kNone) return false;
    ++machinery.counters.read_ahead_frames;
    ++frame.region.counters.prefetches;
    return true;
  }
}

}  // namespace

void read_model_ahead(Machinery& machinery, Lock& lock, Region& region,
                      const AccessOrder::Trail& trail, Node node) {
  const size_t depth = machinery.residency.shares().read_ahead;
  const auto is_resident = [&](uint32_t index) {
    const Frame* frame = region.find_frame(index);
    return frame != nullptr && frame->present.full() && !frame->ahead;
  };
  // Where the order is still being learned, every frame is a tripwire; after that, every second.
  bool previous_trips = true;
  for (const auto& [index, sure] : region.order.predict(trail, depth, is_resident)) {
    if (region.closed) return;
    Frame& frame = region.frame(index);
    if (!load_ahead(machinery, lock, frame, node, !previous_trips || !sure || depth < 4)) return;
    previous_trips = frame.to_park || frame.parked != nullptr;
  }
}

void read_heap_ahead(Machinery& machinery, Lock& lock, const Frame& frame, size_t page, Node node) {
  Region& region = frame.region;
  const uint64_t start = frame.first_page() + page;
  for (size_t step = 1; step <= machinery.residency.shares().read_ahead; ++step) {
    Frame* next = region.find_frame(frame.index + step);
    const std::optional<PageRange> allocation = region.allocation_at(start);
    if (next == nullptr || !allocation || !PageMask::of(*allocation, next->index).full()) return;
    // A pinned page is expected to be mapped.
    const bool park = (next->pinned | next->held).none();
    if (!load_ahead(machinery, lock, *next, node, park)) return;
  }
}

}  // namespace memx
