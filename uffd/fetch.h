// Loading a range on request, a few frames at a time.
#pragma once

#include "uffd/lock.h"
#include "uffd/region.h"

namespace memx {

struct Machinery;

/// Stops early rather than evict what it has loaded itself, unless it is for a hold. Guarded by
/// the pager's mutex.
class Fetch : public std::enable_shared_from_this<Fetch> {
 public:
  enum class Purpose {
    /// Stored pages, which are then marked as prefetched.
    kPrefetch,
    /// The same, if there is room to spare.
    kBackgroundPrefetch,
    kRestore,
    /// Those that sleep took.
    kWake,
    /// Held pages, untouched ones too.
    kHold,
  };

  Fetch(Machinery& machinery, std::shared_ptr<Region> region, PageRange pages, Purpose purpose);

  /// Starts loads until it would have to wait. True once there are no more to start.
  bool advance(Lock& lock);
  /// Runs to the end. Returns the first failure.
  Status complete(Lock& lock);

 private:
  PageMask wanted(const Frame& frame) const;
  /// How much of the allowance loading these would take.
  uint64_t cost_of(const Frame& frame, PageMask pages) const;

  Machinery& machinery_;
  const std::shared_ptr<Region> region_;
  const PageRange pages_;
  const Purpose purpose_;
  const Node node_;
  uint64_t next_frame_;
  uint64_t allowance_;
  size_t under_way_ = 0;
  std::optional<Time> denied_since_;
  Status failure_;
};

}  // namespace memx
