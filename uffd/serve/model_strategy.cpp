#include "uffd/serve/model_strategy.h"

namespace memx {

std::optional<FrameQueue> ModelStrategy::queue_for(const Frame& frame) const {
  if (frame.held().any()) return FrameQueue::kGuarded;
  return stays(frame) ? std::optional(FrameQueue::kKept) : std::nullopt;
}

void ModelStrategy::follow(Miss& miss, Reader& reader) {
  Region& region = *miss.region;
  const Frame& frame = *miss.frame;
  const auto is_mapped = [&](uint32_t index) MEMX_LOCKED {
    const Frame* other = region.find_frame(index);
    return other != nullptr && other->mapped();
  };
  AccessOrder::Trail& trail =
      reader.stream_in(region.number(), [](const Reader::Stream&) { return true; }).trail;
  trail.thread = static_cast<uint16_t>(miss.thread);
  const AccessOrder::Sighting sighting{frame.index, frame.ahead() || frame.busy() || frame.mapped(),
                                       readers_.count()};
  const AccessOrder::Lesson lesson = region.order.observe(trail, sighting, is_mapped);
  miss.trail = trail;
  if (lesson.turned && sighting.readers == 1) read_ahead_.doubt();
  for (const uint32_t index : lesson.passed) {
    if (Frame& passed = region.frame(index); passed.ahead()) read_ahead_.note_use(passed);
  }
  const size_t width = residency_.shares().window_pages;
  const bool will_stay = frame.kept() || (frame.present().none() && has_place(frame));
  miss.window = width == kPagesPerFrame || will_stay || frame.parked()
                    ? PageMask::all()
                    : PageMask::between(miss.page, miss.page + width);
}

void ModelStrategy::place(Frame& frame, const Arriving& arriving) {
  residency_.place_in_model(frame);
  if (arriving.waking && frame.held().none()) residency_.policy().keep(frame, true);
}

void ModelStrategy::holds_ended(Frame& frame) {
  if (frame.held().any() || frame.present().none()) return;
  allotment_.divide();
  residency_.policy().miss(frame);
}

RegionStrategy::FetchTerms ModelStrategy::fetch_terms(const Shares& shares, bool waking) const {
  return {.allowance = waking ? shares.kept_frames * kFrameSize : shares.ring / 2,
          .whole_frames = shares.window_pages == kPagesPerFrame,
          .prefetch_is_ahead = true};
}

}  // namespace memx
