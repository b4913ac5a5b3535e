#pragma once

#include "uffd/reclaim/idle_sweep.h"
#include "uffd/serve/read_ahead.h"
#include "uffd/serve/strategy.h"

namespace memx {

/// Memory that has no other copy: it comes back by the page, and leaves when idle or oldest.
class HeapStrategy final : public RegionStrategy {
 public:
  HeapStrategy(Residency& residency, IdleSweep& sweep, ReadAhead& read_ahead, const Clock& clock)
      : residency_(residency), sweep_(sweep), read_ahead_(read_ahead), clock_(clock) {}

  Side side() const override { return Side::kOwned; }
  bool swept() const override { return true; }
  bool stays(const Frame& frame) const MEMX_LOCKED override { return !frame.passing(); }
  std::optional<FrameQueue> queue_for(const Frame& frame) const MEMX_LOCKED override;
  void loaded(Frame& frame, PageMask demanded) MEMX_LOCKED override {
    sweep_.loaded(frame, demanded);
  }

  void opened(Region&) override {}
  void closed(Region&) override {}
  Reach reach(const Shares& shares) const override { return shares.in_heaps; }
  void follow(Miss& miss, Reader& reader) MEMX_LOCKED override;
  void read_ahead(Lock& lock, const Miss& miss) MEMX_LOCKED override;
  void place(Frame& frame, const Arriving& arriving) MEMX_LOCKED override {
    residency_.place_owned(frame, arriving.pages, arriving.in_stream, clock_.now());
  }
  void holds_ended(Frame& frame) MEMX_LOCKED override { sweep_.notice(frame); }
  void expect_prefetch(size_t) override {}
  FetchTerms fetch_terms(const Shares& shares, bool) const override {
    return {.allowance = shares.owned_limit, .whole_frames = false, .prefetch_is_ahead = false};
  }
  bool has_place(const Frame&) const override { return false; }

 private:
  Residency& residency_;
  IdleSweep& sweep_;
  ReadAhead& read_ahead_;
  const Clock& clock_;
};

}  // namespace memx
