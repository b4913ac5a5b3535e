#pragma once

#include "uffd/serve/read_ahead.h"
#include "uffd/serve/strategy.h"

namespace memx {

/// Memory that a file holds too: it moves in whole frames, unless rows are looked up in it, and
/// KeepPolicy says which stay.
class ModelStrategy final : public RegionStrategy {
 public:
  ModelStrategy(Residency& residency, Allotment& allotment, ReadAhead& read_ahead)
      : residency_(residency), allotment_(allotment), read_ahead_(read_ahead) {}

  Side side() const override { return Side::kModels; }
  bool swept() const override { return false; }
  bool stays(const Frame& frame) const override { return frame.kept(); }
  std::optional<FrameQueue> queue_for(const Frame& frame) const MEMX_LOCKED override;
  void loaded(Frame&, PageMask) override {}

  void opened(Region& region) MEMX_LOCKED override { residency_.add_model(region); }
  void closed(Region& region) MEMX_LOCKED override { residency_.remove_model(region); }
  Reach reach(const Shares& shares) const override { return shares.in_models; }
  void follow(Miss& miss, Reader& reader) MEMX_LOCKED override;
  void read_ahead(Lock& lock, const Miss& miss) MEMX_LOCKED override {
    read_ahead_.along_trail(lock, miss);
  }
  void place(Frame& frame, const Arriving& arriving) MEMX_LOCKED override;
  void holds_ended(Frame& frame) MEMX_LOCKED override;
  void expect_prefetch(size_t frames) MEMX_LOCKED override { allotment_.want_ahead(frames); }
  FetchTerms fetch_terms(const Shares& shares, bool waking) const override;
  bool has_place(const Frame& frame) const MEMX_LOCKED override {
    return frame.kept() || residency_.policy().has_room();
  }

 private:
  bool takes_small_tensor(Miss& miss) MEMX_LOCKED;
  AccessOrder::Lesson learn(Miss& miss, Reader& reader) MEMX_LOCKED;

  Residency& residency_;
  Allotment& allotment_;
  ReadAhead& read_ahead_;
};

}  // namespace memx
