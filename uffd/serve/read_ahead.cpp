#include "uffd/serve/read_ahead.h"

namespace memx {

void ReadAhead::note_use(Frame& frame) {
  if (frame.ahead()) ++counters_.read_ahead_hits;
  residency_.touch(frame);
}

bool ReadAhead::load(Lock& lock, Frame& frame, Node node, bool park) {
  for (;;) {
    if (frame.region.closed || frame.region.resting || queue_.any()) return false;
    if (frame.ahead()) accounts_.freshen(frame);
    // The second test keeps a free() that has begun from being undone.
    if (frame.busy() || !(frame.restorable() & frame.region.usable_pages(frame.index)).full())
      return true;
    const Room room = admission_.load(
        lock, frame,
        {.pages = PageMask::all(), .node = node, .in_stream = true, .ahead = true, .park = park},
        Urgency::kSpeculative);
    if (room == Room::kTryAgain) continue;
    if (room == Room::kNone) return false;
    ++counters_.read_ahead_frames;
    ++frame.region.counters.prefetches;
    return true;
  }
}

// A handler often has the core of the thread that it has just woken, so if another is free the
// evictions and submissions are made there.
void ReadAhead::along_trail(Lock& lock, const Miss& miss) {
  if (miss.frame->busy() || !pace_.has_free_core() || !workers_.decoders_idle(miss.node)) {
    load_predicted(lock, miss);
    return prober_.run(lock);
  }
  const Unlocked unlocked(lock);
  workers_.post(miss.node, WorkerPool::Priority::kBackground, [this, miss] {
    Lock own(mutex_);
    load_predicted(own, miss);
    prober_.run(own);
  });
}

void ReadAhead::load_predicted(Lock& lock, const Miss& miss) {
  Region& region = *miss.region;
  const size_t depth = residency_.shares().read_ahead;
  const auto is_resident = [&](uint32_t index) MEMX_LOCKED {
    const Frame* frame = region.find_frame(index);
    return frame != nullptr && frame->present().full() && !frame->ahead();
  };
  // Where the order is still being learned, every frame is a tripwire; after that, every second.
  bool previous_trips = true;
  for (const auto& [index, sure] : region.order.predict(miss.trail, depth, is_resident)) {
    if (region.closed) return;
    Frame& frame = region.frame(index);
    if (!load(lock, frame, miss.node, !previous_trips || !sure || depth < 4)) return;
    previous_trips = frame.to_park() || frame.parked();
  }
}

void ReadAhead::along_scan(Lock& lock, const Miss& miss) {
  const Region& region = *miss.region;
  const uint64_t start = miss.frame->first_page() + miss.page;
  for (size_t step = 1; step <= residency_.shares().read_ahead; ++step) {
    Frame* next = region.find_frame(miss.frame->index + step);
    const std::optional<PageRange> allocation = region.allocation_at(start);
    if (next == nullptr || !allocation || !PageMask::of(*allocation, next->index).full()) return;
    // A pinned page is expected to be mapped.
    const bool park = (next->pinned() | next->held()).none();
    if (!load(lock, *next, miss.node, park)) return;
  }
}

}  // namespace memx
