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
  chosen_.remove_model(region);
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

bool Residency::is_in_use(const Region& model) const {
  // A small model may go round many times between two passes of a large one.
  const uint64_t cycle = std::max(cycle_, model.cycle);
  return model.seen_at && (cycle == 0 || policy_.now() - *model.seen_at <= 2 * cycle);
}

uint64_t Residency::model_demand() const {
  uint64_t bytes = 0;
  for (const Region* model : models_) {
    const uint64_t all =
        model->product_frames > 0 ? model->pointer_frames * kFrameSize : model->bytes().size();
    bytes += is_in_use(*model) ? all : model->kept_frames * kFrameSize;
  }
  return bytes;
}

// Nothing if no model has frames for products, in use or not.
std::optional<size_t> Residency::product_demand() const {
  std::optional<size_t> frames;
  for (const Region* model : models_) {
    if (model->product_frames > 0) frames = frames.value_or(0) + product_demand(*model);
  }
  return frames;
}

size_t Residency::product_demand(const Region& model) const {
  if (model.product_frames == 0 || !is_in_use(model)) return 0;
  if (model.calls.has_come_round()) return model.product_frames;
  return model.bytes().size() / kFrameSize - model.pointer_frames;
}

size_t Residency::regular_demand() const {
  size_t frames = 0;
  for (const Region* model : models_) {
    if (!model->calls.has_choices()) frames += product_demand(*model);
  }
  return frames;
}

// A model without choices uses each of its frames in every pass, so it comes first.
void Residency::share_out_places() {
  const size_t places = product_shares_.places;
  chosen_.set_capacity(left_after(places, regular_demand()) * kPagesPerFrame);
  const size_t left = left_after(places, divide_up(chosen_.pages(), kPagesPerFrame));
  policy_.set_quotas(shares_.kept_frames, shares_.pooled_frames, left);
}

const Shares& Residency::divide(Demands demands, ProductDemands products, uint64_t reserve,
                                Time now) {
  accounts_.recharge_pool_tables();
  const uint64_t usable =
      left_after(budget_.limit(), budget_.used(Budget::Use::kBookkeeping) +
                                      budget_.used(Budget::Use::kPinned) + reserve);
  const uint64_t held_models = accounts_.bytes_in(FrameQueue::kGuarded, Side::kModels);
  const uint64_t guarded = held_models + accounts_.bytes_in(FrameQueue::kGuarded, Side::kOwned);
  // Pins give way before the work stops.
  const uint64_t least = std::min(usable, std::max<uint64_t>(2 * kFrameSize, usable / 16));
  // Gaps among the pool's copies come and go. Frames that followed them would each leave another.
  const uint64_t gaps = accounts_.cache_gaps();
  stuck_gaps_ = std::min(stuck_gaps_, gaps);
  pool_gaps_.note(std::min(gaps, tolerated_gaps()), now);
  demands.available = std::max(least, left_after(usable, guarded + pool_gaps_.value()));
  demands.models = left_after(model_demand(), held_models);
  demands.models_claim = models_claim_ = std::min(models_claim_, demands.available);
  demands.owned = accounts_.owned_bytes();
  demands.owned_streams = now < heap_streams_until_;
  demands.pooled_frames = policy_.pooled_count();
  demands.pooled_frame_size = accounts_.pooled_frame_size();
  for (Region* model : models_) count_lanes(*model, now);
  demands.lanes = lanes_at_division_ = lanes_;
  demands.most_lanes = most_lanes_.value();
  const std::optional<size_t> product_frames = product_demand();
  products.frames = product_frames.value_or(0);
  if (chosen_frames_ > 0 && regular_demand() == 0) {
    products.foreseeable = static_cast<size_t>(std::ceil(chosen_frames_));
  }
  product_lanes_.note(std::exchange(product_lanes_now_, 0), now);
  products.lanes = product_lanes_.value();
  products.disk_was_slow = product_shares_.disk_is_slow;
  product_shares_ = product_frames ? share_out_for_products(products, demands) : ProductShares();
  // No more is foreseen than there is room for, so there must be room to want more.
  demands.foreseen = 1 + wanted_ahead_.value() * 5 / 4;
  demands.look_back = static_cast<size_t>(std::lround(look_back_));
  shares_ = divide_rest(demands, product_shares_);
  share_out_places();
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

void Residency::set_use(Frame& frame, Frame::Use use) {
  Region& model = frame.region;
  model.pointer_frames -= frame.use() == Frame::Use::kPointer ? 1 : 0;
  model.product_frames -= frame.for_products() ? 1 : 0;
  frame.set_use(use);
  model.pointer_frames += frame.use() == Frame::Use::kPointer ? 1 : 0;
  model.product_frames += frame.for_products() ? 1 : 0;
}

void Residency::note_interval(Region& model, uint64_t interval, bool has_place) {
  if (model.product_frames > 0) model.cycle = std::max(interval, model.cycle - model.cycle / 16);
  cycle_ = std::max(interval, cycle_ - cycle_ / 16);
  if (!has_place) models_claim_ += kFrameSize;
}

void Residency::expect_product(Frame& frame) {
  frame.region.seen_at = policy_.now();
  if (frame.for_products() || frame.is_mixed()) return;
  // What sleep or a pointer has left in the pool has that form.
  frame.set_dense(frame.cached().count() > frame.small().count());
  set_use(frame, Frame::Use::kExpected);
}

bool Residency::place_product(Frame& frame, bool is_favourite) {
  expect_product(frame);
  if (!frame.for_products()) return false;
  if (const CallOrder& calls = frame.region.calls; !calls.has_choices()) {
    policy_.offer_packed(frame, calls.has_come_round() ? 1 : product_shares_.placed);
  } else if (is_favourite) {
    policy_.favour(frame);
  } else {
    return false;
  }
  if (frame.packed()) frame.set_dense(frame.rank() < product_shares_.dense);
  return frame.packed();
}

void Residency::use_in_product(Frame& frame) {
  expect_product(frame);
  if (frame.for_products()) {
    set_use(frame, Frame::Use::kProduct);
    const bool competes = !frame.region.calls.has_choices();
    if (const uint64_t interval = policy_.multiply(frame, competes); interval > 0) {
      note_interval(frame.region, interval, frame.packed());
      frame.note_product();
      reform(frame);
    }
  } else if (frame.present().none()) {
    frame.note_product();
  }
  touch(frame);
}

void Residency::reform(Frame& frame) {
  // It is read again in its new form, so that must be clearly better.
  constexpr double kMargin = 0.1;
  const double dense = product_shares_.dense;
  const bool has_wrong_form =
      frame.dense() ? dense == 0 || frame.rank() > dense + kMargin : frame.rank() < dense;
  if (!has_wrong_form || !frame.packed() || frame.busy()) return;
  accounts_.drop_blobs(frame, frame.cached());
  accounts_.refile(frame);
}

void Residency::learn_look_back(uint64_t interval) {
  constexpr double kMostLookBack = 8;
  // A larger ring takes the places of kept frames, whose misses upset the order for a while.
  constexpr uint64_t kMissesToSettle = 48;
  const bool too_soon = 2 * interval < cycle_ && interval <= shares_.ring / kFrameSize + 2;
  if (!too_soon || policy_.is_erratic()) {
    look_back_ = look_back_ * 511 / 512;
  } else if (policy_.now() >= look_back_settles_at_) {
    look_back_ = std::min(look_back_ + 1, kMostLookBack);
    look_back_settles_at_ = policy_.now() + kMissesToSettle;
  }
}

void Residency::place_in_model(Frame& frame) {
  const bool is_missing = (frame.present() - frame.small()).none();
  if (frame.use() == Frame::Use::kProduct || frame.is_mixed()) frame.note_pointer();
  set_use(frame, Frame::Use::kPointer);
  if (is_missing && frame.held().none()) {
    // Its interval then counts from when it was last seen in that place.
    const bool had_place = frame.lost_place();
    if (const uint64_t interval = policy_.miss(frame); interval > 0) {
      if (!had_place) learn_look_back(interval);
      note_interval(frame.region, interval, frame.kept());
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
