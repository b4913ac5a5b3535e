// All that the pager does differently for a heap and for a model.
#pragma once

#include "uffd/policy/shares.h"
#include "uffd/serve/miss.h"
#include "uffd/table/readers.h"

namespace memx {

/// Why pages are loaded.
enum class Cause { kUse, kLookUp, kWake };

class RegionStrategy : public RegionKind {
 public:
  /// A pager's regions all come from Mapper::open(), which gives each a strategy as its kind.
  static RegionStrategy& of(const Region& region) {
    return static_cast<RegionStrategy&>(region.kind());
  }

  virtual void opened(Region& region) MEMX_LOCKED = 0;
  virtual void closed(Region& region) MEMX_LOCKED = 0;

  virtual Reach reach(const Shares& shares) const = 0;
  /// Learns from a fault, and chooses its window.
  virtual void follow(Miss& miss, Reader& reader) MEMX_LOCKED = 0;
  /// After the fault has been served.
  virtual void read_ahead(Lock& lock, const Miss& miss) MEMX_LOCKED = 0;

  struct Arriving {
    PageMask pages;
    bool in_stream;
    Cause cause;
  };
  /// Decides where a frame belongs whose pages are about to be loaded.
  virtual void place(Frame& frame, const Arriving& arriving) MEMX_LOCKED = 0;
  virtual void holds_ended(Frame& frame) MEMX_LOCKED = 0;

  struct FetchTerms {
    /// What a request may load, beyond frames that have a place, without evicting its own pages.
    uint64_t allowance;
    bool whole_frames;
    /// A prefetched frame waits in the ring, as read-ahead does.
    bool prefetch_is_ahead;
  };
  /// That many frames are about to be asked for in advance.
  virtual void expect_prefetch(size_t frames) MEMX_LOCKED = 0;
  virtual FetchTerms fetch_terms(const Shares& shares, bool waking) const = 0;
  /// Whether the frame would stay, if it were loaded, at no other's cost.
  virtual bool has_place(const Frame& frame) const MEMX_LOCKED = 0;

 protected:
  ~RegionStrategy() = default;
};

}  // namespace memx
