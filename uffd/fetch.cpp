#include "uffd/fetch.h"

#include "uffd/frame_moves.h"
#include "uffd/load.h"
#include "uffd/machinery.h"

namespace memx {

Fetch::Fetch(Machinery& machinery, std::shared_ptr<Region> region, PageRange pages, Purpose purpose)
    : machinery_(machinery),
      region_(std::move(region)),
      pages_(pages),
      purpose_(purpose),
      node_(machinery.numa.current_node()),
      next_frame_(pages.first / kPagesPerFrame) {
  const Shares& shares = machinery.divide_budget(Clock::now());
  if (region_->is_heap()) {
    allowance_ = shares.owned_limit;
  } else {
    allowance_ = purpose == Purpose::kWake ? shares.kept_frames * kFrameSize : shares.ring / 2;
  }
  allowance_ = std::max<uint64_t>(allowance_, kFrameSize);
}

PageMask Fetch::wanted(const Frame& frame) const {
  const PageMask pages = PageMask::of(pages_, frame.index) & region_->usable_pages(frame.index);
  if (purpose_ == Purpose::kHold) return (pages & frame.held) - frame.present - frame.poisoned;
  if (purpose_ == Purpose::kWake) return pages & frame.slept & frame.restorable();
  // Models move in whole frames, where the budget allows.
  const bool whole =
      !region_->is_heap() && machinery_.residency.shares().window_pages == kPagesPerFrame;
  return (whole ? PageMask::all() : pages) & frame.restorable();
}

uint64_t Fetch::cost_of(const Frame& frame, PageMask pages) const {
  if (purpose_ == Purpose::kHold) return 0;
  const bool has_place = !region_->is_heap() && purpose_ != Purpose::kWake &&
                         (frame.kept() || machinery_.residency.policy().has_room());
  return has_place ? 0 : pages.bytes();
}

bool Fetch::advance(Lock& lock) {
  const bool background = purpose_ == Purpose::kBackgroundPrefetch;
  const bool prefetch = background || purpose_ == Purpose::kPrefetch;
  while (pages_.count > 0 && next_frame_ * kPagesPerFrame < pages_.end() && !region_->closed) {
    Frame* frame =
        region_->is_heap() ? region_->find_frame(next_frame_) : &region_->frame(next_frame_);
    machinery_.divide_budget(Clock::now());
    if (frame != nullptr && (frame->busy || under_way_ > machinery_.residency.shares().read_ahead))
      return false;
    if (frame != nullptr && frame->parked != nullptr) {
      settle(machinery_, lock, *frame);
      continue;
    }
    const PageMask pages = frame != nullptr ? wanted(*frame) : PageMask();
    if (pages.none()) {
      ++next_frame_;
      continue;
    }
    const uint64_t cost = cost_of(*frame, pages);
    if (cost > allowance_) break;

    const auto done = [self = shared_from_this(), frame, pages, prefetch](const Status& status) {
      --self->under_way_;
      if (self->failure_.ok()) self->failure_ = status;
      if (!prefetch) return;
      frame->prefetched |= pages & frame->present;
      frame->sweep.prefetched_until = Clock::now() + std::chrono::seconds(1);
      if (self->purpose_ == Purpose::kBackgroundPrefetch)
        self->machinery_.keeper.wake_by(Time::min());
    };
    ++under_way_;
    const Room room = start_load(machinery_, lock, *frame,
                                 {.pages = pages,
                                  .node = node_,
                                  .urgency = background ? Urgency::kSpeculative : Urgency::kDemand,
                                  .ahead = prefetch && !region_->is_heap(),
                                  .force_keep = purpose_ == Purpose::kWake && !region_->is_heap(),
                                  .run_here = !background && pages_.count <= kPagesPerFrame,
                                  .done = done});
    if (room == Room::kEnough) {
      allowance_ -= cost;
      denied_since_.reset();
      ++next_frame_;
      continue;
    }
    --under_way_;
    if (room == Room::kNone) return background && under_way_ == 0;
    if (room == Room::kNoneToSpare) {
      if (failure_.ok()) failure_ = machinery_.reclaimer.check_patience(denied_since_);
      return !failure_.ok();
    }
  }
  return true;
}

Status Fetch::complete(Lock& lock) {
  while (!advance(lock)) machinery_.changed.wait_for(lock, Keeper::kRetryDelay);
  machinery_.changed.wait(lock, [&] { return under_way_ == 0; });
  return failure_;
}

}  // namespace memx
