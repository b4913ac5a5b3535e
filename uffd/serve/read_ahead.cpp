#include "uffd/serve/read_ahead.h"

#include "capsule/view/use_order.h"

namespace memx {
namespace {

uint64_t page_of(const Miss& miss) { return miss.frame->first_page() + miss.page; }

bool is_in_expert(const Miss& miss) {
  return UseOrder::of(miss.region->image()).is_in_expert(page_of(miss));
}

}  // namespace

using Presence = AccessOrder::Presence;

Presence presence_of(const Frame& frame) {
  if (!frame.busy() && !frame.present().full()) return Presence::kMissing;
  if (!frame.ahead()) return Presence::kResident;
  return frame.to_park() || frame.parked() ? Presence::kTripwire : Presence::kAhead;
}

void ReadAhead::note_use(Frame& frame) {
  if (frame.ahead()) ++counters_.read_ahead_hits;
  residency_.touch(frame);
}

bool ReadAhead::load(Lock& lock, Frame& frame, Node node, bool park) {
  for (;;) {
    if (frame.region.closed || frame.region.resting || queue_.any()) return false;
    if (frame.ahead()) accounts_.freshen(frame);
    const PageMask pages = frame.restorable() & frame.region.usable_pages(frame.index);
    // Look-ups leave some pages of a model's frame. In a heap the rest may be on its way to free().
    const bool completes = frame.region.kind().side() == Side::kModels && pages.any() &&
                           (frame.suspect() | frame.held()).none();
    if (frame.busy() || !(pages.full() || completes)) return true;
    const Room room = admission_.load(lock, frame,
                                      {.pages = pages,
                                       .node = node,
                                       .in_stream = true,
                                       .ahead = true,
                                       .park = park && pages.full()},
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
  if ((miss.team == 0 && !is_in_expert(miss)) || depth_for(miss) == 0) return prober_.run(lock);
  // A plan looks at all that is under way, so a deep one is made less often.
  if (!miss.frame->busy() && ++faults_since_plan_ < depth_for(miss) / 16) return;
  faults_since_plan_ = 0;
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

size_t ReadAhead::depth_for(const Miss& miss) const {
  const size_t own = std::max<size_t>(miss.region->order.lanes(miss.team), 1);
  const size_t all = std::max(own, std::min(residency_.lanes(), readers_.count()));
  const size_t total = residency_.shares().in_models.read_ahead;
  return std::max(total * own / all, std::min<size_t>(total, 1));
}

void ReadAhead::load_predicted(Lock& lock, const Miss& miss) {
  Region& region = *miss.region;
  const size_t depth = depth_for(miss);
  if (depth == 0) return;
  const UseOrder& use = UseOrder::of(region.image());
  if (is_in_expert(miss)) {
    std::vector<uint32_t> frames = use.rest_of_expert(page_of(miss));
    std::erase_if(frames, [&](uint32_t index) MEMX_LOCKED {
      return presence_of(region.frame(index)) == Presence::kResident;
    });
    // Those of the layer's other experts may be waiting too.
    allotment_.want_ahead(frames.size() + accounts_.queue(FrameQueue::kAhead).size());
    // Each is a tripwire, since nothing else would tell that it has been used.
    for (const uint32_t index : std::span(frames).first(std::min(frames.size(), depth))) {
      if (region.closed || !load(lock, region.frame(index), miss.node, true)) break;
    }
    return;
  }
  const auto presence_since = [&](uint32_t place, Time since) MEMX_LOCKED {
    const Frame* frame = region.find_frame(use.frame_at(place));
    if (frame == nullptr) return Presence::kMissing;
    const Presence presence = presence_of(*frame);
    return presence == Presence::kMissing && frame->mapped_until() >= since ? Presence::kResident
                                                                            : presence;
  };
  for (const uint32_t place : region.order.meeting_places(miss.team)) {
    accounts_.freshen(region.frame(use.frame_at(place)));
  }
  const auto here = static_cast<uint32_t>(use.place_of(page_of(miss)) / kPagesPerFrame);
  const std::vector<AccessOrder::Prediction> predictions =
      region.order.predict(miss.team, here, depth, presence_since);
  allotment_.want_ahead(predictions.size() * residency_.shares().in_models.read_ahead / depth);
  for (const auto& [place, as_tripwire] : predictions) {
    if (region.closed) return;
    if (!load(lock, region.frame(use.frame_at(place)), miss.node, as_tripwire)) return;
  }
}

void ReadAhead::along_scan(Lock& lock, const Miss& miss) {
  const Region& region = *miss.region;
  const uint64_t start = miss.frame->first_page() + miss.page;
  for (size_t step = 1; step <= residency_.shares().in_heaps.read_ahead; ++step) {
    Frame* next = region.find_frame(miss.frame->index + step);
    const std::optional<PageRange> allocation = region.allocation_at(start);
    if (next == nullptr || !allocation || !PageMask::of(*allocation, next->index).full()) return;
    // A pinned page is expected to be mapped.
    const bool park = (next->pinned() | next->held()).none();
    if (!load(lock, *next, miss.node, park)) return;
  }
}

}  // namespace memx
