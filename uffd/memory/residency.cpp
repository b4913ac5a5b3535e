#include "uffd/memory/residency.h"

#include <cmath>

namespace memx {

void Residency::moved(KeepPolicy::Entry& entry) {
  auto& frame = static_cast<Frame&>(entry);
  if (!frame.pooled()) accounts_.drop_blobs(frame, frame.cached());
  accounts_.refile(frame);
}

void Residency::remove_model(Region& region) {
  models_.erase(&region);
  lanes_ -= std::exchange(region.lanes, 0);
}

bool Residency::count_lanes(Region& model, Time now) {
  lanes_ -= std::exchange(model.lanes, model.order.all_lanes(now));
  lanes_ += model.lanes;
  most_lanes_.note(lanes_, now);
  return lanes_ > lanes_at_division_;
}

bool Residency::want_ahead(size_t frames, Time now) {
  const size_t before = wanted_ahead_.value();
  wanted_ahead_.note(frames, now);
  return frames > before;
}

uint64_t Residency::model_demand() const {
  uint64_t bytes = 0;
  for (const Region* model : models_) {
    const bool in_use =
        model->seen_at && (cycle_ == 0 || policy_.now() - *model->seen_at <= 2 * cycle_);
    bytes += in_use ? model->bytes().size() : model->kept_frames * kFrameSize;
  }
  return bytes;
}

const Shares& Residency::divide(Demands demands, uint64_t reserve, Time now) {
  accounts_.recharge_pool_tables();
  const uint64_t usable =
      left_after(budget_.limit(), budget_.used(Budget::Use::kBookkeeping) +
                                      budget_.used(Budget::Use::kPinned) + reserve);
  const uint64_t held_models = accounts_.bytes_in(FrameQueue::kGuarded, Side::kModels);
  const uint64_t guarded = held_models + accounts_.bytes_in(FrameQueue::kGuarded, Side::kOwned);
  // Pins give way before the work stops.
  const uint64_t least = std::min(usable, std::max<uint64_t>(2 * kFrameSize, usable / 16));
  demands.available = std::max(least, left_after(usable, guarded));
  demands.models = left_after(model_demand(), held_models);
  demands.models_claim = models_claim_ = std::min(models_claim_, demands.available);
  demands.owned = accounts_.owned_bytes();
  if (policy_.pooled_count() > 0) {
    // The pool's gaps come and go. Kept frames that followed them would each leave another.
    const uint64_t gaps = std::min<uint64_t>(accounts_.owned_pool_bytes(), 4 * kFrameSize);
    pool_gaps_.note(gaps, now);
    demands.owned += pool_gaps_.value() - gaps;
  }
  demands.owned_streams = now < heap_streams_until_;
  demands.pooled_frames = policy_.pooled_count();
  demands.pooled_frame_size = accounts_.pooled_frame_size();
  for (Region* model : models_) count_lanes(*model, now);
  demands.lanes = lanes_at_division_ = lanes_;
  demands.most_lanes = most_lanes_.value();
  // No more is foreseen than there is room for, so there must be room to want more.
  demands.depth = std::min(demands.depth, 1 + wanted_ahead_.value() * 5 / 4);
  demands.look_back = static_cast<size_t>(std::lround(look_back_));
  shares_ = divide_budget(demands);
  policy_.set_quotas(shares_.kept_frames, shares_.pooled_frames);
  return shares_;
}

void Residency::place_owned(Frame& frame, PageMask pages, bool in_stream, Time now) {
  const PageMask restored = pages & frame.stored();
  models_claim_ = left_after(models_claim_, restored.bytes());
  if (frame.present().any()) return;
  // A scan of more than fits would flush itself out of an LRU queue. Letting few of its frames
  // in keeps most of the old ones, and still follows a workload that has moved on.
  constexpr uint64_t kOneStaysIn = 8;
  const bool crowded = accounts_.owned_bytes() + 2 * kFrameSize > shares_.owned_limit;
  frame.set_passing(in_stream && restored.any() && crowded &&
                    ++heap_stream_loads_ % kOneStaysIn != 0);
  if (frame.passing()) heap_streams_until_ = now + std::chrono::seconds(2);
}

void Residency::place_in_model(Frame& frame) {
  if (frame.present().none() && frame.held().none()) {
    if (const uint64_t interval = policy_.miss(frame); interval > 0) {
      constexpr double kMostLookBack = 8;
      const bool too_soon =
          2 * interval < cycle_ && accounts_.age_of(frame) <= shares_.ring / kFrameSize + 2;
      look_back_ = too_soon && !policy_.is_erratic() ? std::min(look_back_ + 1, kMostLookBack)
                                                     : look_back_ * 511 / 512;
      cycle_ = std::max(interval, cycle_ - cycle_ / 16);
      if (!frame.kept()) models_claim_ += kFrameSize;
    }
  }
  frame.region.seen_at = policy_.now();
}

void Residency::touch(Frame& frame) {
  frame.region.seen_at = policy_.now();
  policy_.touch(frame);
  if (frame.mark_used()) accounts_.refile(frame);
  accounts_.freshen(frame);
}

}  // namespace memx
