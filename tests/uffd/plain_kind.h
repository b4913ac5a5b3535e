#pragma once

#include "uffd/table/region_kind.h"

namespace memx::test {

/// For a region outside a pager. All its frames go through the ring.
struct PlainKind final : RegionKind {
  Side side() const override { return Side::kOwned; }
  bool swept() const override { return false; }
  bool stays(const Frame&) const override { return false; }
  std::optional<FrameQueue> queue_for(const Frame&) const override { return std::nullopt; }
  void loaded(Frame&, PageMask) override {}
};

}  // namespace memx::test
