#include "uffd/serve/fetch.h"

#include "uffd/serve/strategy.h"

namespace memx {
namespace {

using Purpose = Fetch::Purpose;

bool is_prefetch(Purpose purpose) {
  return purpose == Purpose::kPrefetch || purpose == Purpose::kBackgroundPrefetch;
}

}  // namespace

PageMask Fetch::wanted(const Frame& frame, bool whole_frames) const {
  const PageMask pages = PageMask::of(pages_, frame.index) & region_->usable_pages(frame.index);
  if (purpose_ == Purpose::kHold) {
    return (pages & frame.held()) - frame.present() - frame.poisoned();
  }
  if (purpose_ == Purpose::kWake) {
    // Supply packs those. Made resident, they would count as a pointer's and take its room.
    const bool is_repacked = frame.for_products() && !region_->calls.has_choices();
    const PageMask multiplied = is_repacked ? frame.in_file() - frame.small() : PageMask();
    return (pages & frame.slept() & frame.restorable()) - multiplied;
  }
  return (whole_frames ? PageMask::all() : pages) & frame.restorable();
}

uint64_t Fetch::cost_of(const Frame& frame, PageMask pages) const {
  if (purpose_ == Purpose::kHold) return 0;
  const bool has_place =
      purpose_ != Purpose::kWake && RegionStrategy::of(*region_).has_place(frame);
  return has_place ? 0 : pages.bytes();
}

std::shared_ptr<Fetch> Fetcher::prepare(std::shared_ptr<Region> region, PageRange pages,
                                        Purpose purpose) {
  RegionStrategy::of(*region).expect_prefetch(2 * divide_up(pages.count, kPagesPerFrame));
  const RegionStrategy::FetchTerms terms =
      RegionStrategy::of(*region).fetch_terms(allotment_.divide(), purpose == Purpose::kWake);
  return std::make_shared<Fetch>(std::move(region), pages, purpose, numa_.current_node(),
                                 std::max<uint64_t>(terms.allowance, kFrameSize));
}

bool Fetcher::advance(Lock& lock, const std::shared_ptr<Fetch>& fetch) {
  Region& region = *fetch->region_;
  const PageRange range = fetch->pages_;
  const bool background = fetch->purpose_ == Purpose::kBackgroundPrefetch;
  const bool waking = fetch->purpose_ == Purpose::kWake;
  while (range.count > 0 && fetch->next_frame_ * kPagesPerFrame < range.end() && !region.closed &&
         !fetch->cancelled_) {
    Frame* frame = region.frame_unless_blank(fetch->next_frame_);
    const Shares& shares = allotment_.refresh(clock_.now());
    const size_t depth = RegionStrategy::of(region).reach(shares).read_ahead;
    if (frame != nullptr && (frame->busy() || fetch->under_way_ > depth)) return false;
    if (frame != nullptr && frame->parked()) {
      moves_.settle(lock, *frame);
      continue;
    }
    const RegionStrategy::FetchTerms terms = RegionStrategy::of(region).fetch_terms(shares, waking);
    const PageMask pages =
        frame != nullptr ? fetch->wanted(*frame, terms.whole_frames) : PageMask();
    if (pages.none()) {
      ++fetch->next_frame_;
      continue;
    }
    const uint64_t cost = fetch->cost_of(*frame, pages);
    if (cost > fetch->allowance_) break;

    const auto done = [this, fetch, frame, pages](const Status& status)
                          MEMX_LOCKED { arrived(*fetch, *frame, pages, status); };
    ++fetch->under_way_;
    const Room room = admission_.load(
        lock, *frame,
        {.pages = pages,
         .node = fetch->node_,
         .ahead = is_prefetch(fetch->purpose_) && terms.prefetch_is_ahead,
         .run_here = !background && range.count <= kPagesPerFrame,
         .done = done},
        background ? Urgency::kSpeculative : Urgency::kDemand, waking ? Cause::kWake : Cause::kUse);
    if (room == Room::kEnough) {
      fetch->allowance_ -= cost;
      fetch->denied_since_.reset();
      ++fetch->next_frame_;
      continue;
    }
    --fetch->under_way_;
    if (room == Room::kNone) return background && fetch->under_way_ == 0;
    if (room == Room::kNoneToSpare) {
      if (fetch->failure_.ok()) fetch->failure_ = reclaimer_.check_patience(fetch->denied_since_);
      return !fetch->failure_.ok();
    }
  }
  return true;
}

void Fetcher::wait(Lock& lock, Fetch& fetch) {
  if (const Frame* next = fetch.region_->find_frame(fetch.next_frame_); next && next->busy()) {
    return FrameTable::wait_for_claim(lock, *next);
  }
  fetch.under_way_ > 0 ? lock.wait(fetch.awaiting_arrival_) : lock.wait_for_memory();
}

void Fetcher::arrived(Fetch& fetch, Frame& frame, PageMask pages, const Status& status) {
  --fetch.under_way_;
  fetch.awaiting_arrival_.wake_all();
  if (fetch.failure_.ok()) fetch.failure_ = status;
  if (!is_prefetch(fetch.purpose_)) return;
  frame.mark_prefetched(pages, clock_.now() + std::chrono::seconds(1));
}

Status Fetcher::fetch(Lock& lock, std::shared_ptr<Region> region, PageRange pages,
                      Purpose purpose) {
  const std::shared_ptr<Fetch> request = prepare(std::move(region), pages, purpose);
  while (!advance(lock, request)) wait(lock, *request);
  while (request->under_way_ > 0) lock.wait(request->awaiting_arrival_);
  return request->failure_;
}

}  // namespace memx
