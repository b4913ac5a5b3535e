#include "uffd/serve/model_strategy.h"

#include "capsule/view/use_order.h"

namespace memx {
namespace {

bool extends_run(const Frame& frame, size_t page) MEMX_LOCKED {
  // More than a row, or than a few that happen to be neighbours.
  constexpr size_t kRun = 6;
  const auto is_run = [&](PageMask pages)
                          MEMX_LOCKED { return (pages & frame.present()).count() == kRun; };
  return is_run(PageMask::between(left_after(page, kRun), page)) ||
         is_run(PageMask::between(page + 1, page + 1 + kRun));
}

}  // namespace

std::optional<FrameQueue> ModelStrategy::queue_for(const Frame& frame) const {
  if (frame.held().any() || (frame.present() - frame.small()).none()) return FrameQueue::kGuarded;
  return stays(frame) ? std::optional(FrameQueue::kKept) : std::nullopt;
}

AccessOrder::Lesson ModelStrategy::learn(Miss& miss, Reader& reader) {
  Region& region = *miss.region;
  const Frame& frame = *miss.frame;
  // Another thread's fault has been served since this one was read.
  if (frame.present().has(miss.page) && !frame.parked() && !frame.ahead()) return {};
  const UseOrder& use = UseOrder::of(region.image());
  const uint64_t page = frame.first_page() + miss.page;
  if (use.is_in_expert(page)) {
    residency_.policy().note(Rhythm::kRandom);
    return {};
  }
  const auto mapped_until = [&](uint32_t place) MEMX_LOCKED {
    const Frame* other = region.find_frame(use.frame_at(place));
    return other != nullptr ? other->mapped_until() : Time::min();
  };
  AccessOrder::Trail& trail =
      reader.stream_in(region.number(), [](const Reader::Stream&) { return true; }).trail;
  const uint64_t place = use.place_of(page);
  AccessOrder::Lesson lesson = region.order.observe(
      trail,
      {.thread = miss.thread,
       .page = place,
       .tensor = use.has_places() ? use.tensor_of(page) : region.tensor_at(page),
       .presence = presence_of(frame),
       .time = miss.since,
       .extends_run = extends_run(frame, miss.page)},
      mapped_until);
  if (lesson.look_up) lesson.look_up->first += page - place;
  if (lesson.news) miss.team = trail.team;
  if (lesson.news && residency_.count_lanes(region, miss.since)) allotment_.divide(miss.since);
  if (lesson.rhythm) residency_.policy().note(*lesson.rhythm);
  if (lesson.turned && residency_.lanes() <= region.order.lanes(trail.team)) read_ahead_.doubt();
  for (const uint32_t passed_place : lesson.passed) {
    Frame& passed = region.frame(use.frame_at(passed_place));
    if (passed.ahead()) read_ahead_.note_use(passed);
  }
  return lesson;
}

// The norms and biases of a model that is multiplied are read through their pointers.
bool ModelStrategy::takes_small_tensor(Miss& miss) {
  constexpr uint64_t kMostPages = 4;
  Frame& frame = *miss.frame;
  if (miss.region->product_frames == 0 || frame.use() == Frame::Use::kPointer) return false;
  const PageRange tensor = miss.region->tensor_at(frame.first_page() + miss.page);
  if (tensor.count > kMostPages || !residency_.has_room_for_small()) return false;
  miss.is_look_up = true;
  miss.window = PageMask::of(tensor, frame.index) | PageMask::only(miss.page);
  frame.mark_small(miss.window - frame.present());
  return true;
}

void ModelStrategy::follow(Miss& miss, Reader& reader) {
  if (takes_small_tensor(miss)) return;
  const std::optional<PageRange> look_up = learn(miss, reader).look_up;
  Frame& frame = *miss.frame;
  const Shares& shares = residency_.shares();
  miss.window = shares.in_models.whole_frames()
                    ? PageMask::all()
                    : PageMask::between(miss.page, miss.page + shares.in_models.window_pages);
  // Where everything fits, a frame is read once, and is then better as one huge page.
  miss.is_look_up =
      look_up && (!shares.models_fit || frame.for_products()) && frame.restorable().has(miss.page);
  if (miss.is_look_up) {
    miss.window &= PageMask::of(*look_up, frame.index);
    if (!frame.busy() && frame.held().none() && !frame.for_products()) {
      residency_.policy().look_up(frame, miss.window.count());
    }
  }
  const bool will_stay =
      frame.kept() || (!miss.is_look_up && frame.present().none() && has_place(frame));
  if (will_stay || frame.parked()) miss.window = PageMask::all();
}

void ModelStrategy::place(Frame& frame, const Arriving& arriving) {
  if (arriving.cause == Cause::kLookUp || (arriving.pages - frame.small()).none()) return;
  residency_.place_in_model(frame);
  if (arriving.cause == Cause::kWake && frame.held().none()) residency_.policy().keep(frame, true);
}

void ModelStrategy::holds_ended(Frame& frame) {
  if (frame.held().any() || (frame.present() - frame.small()).none()) return;
  allotment_.divide();
  residency_.policy().miss(frame);
}

RegionStrategy::FetchTerms ModelStrategy::fetch_terms(const Shares& shares, bool waking) const {
  return {.allowance = waking ? shares.kept_frames * kFrameSize : shares.ring / 2,
          .whole_frames = shares.in_models.whole_frames(),
          .prefetch_is_ahead = true};
}

}  // namespace memx
