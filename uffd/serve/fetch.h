// Loading a range on request, a few frames at a time.
#pragma once

#include "uffd/serve/admission.h"

namespace memx {

/// One request. It stops early rather than evict what it has loaded itself, unless it is for a
/// hold.
class Fetch {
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

  Fetch(std::shared_ptr<Region> region, PageRange pages, Purpose purpose, Node node,
        uint64_t allowance)
      : region_(std::move(region)),
        pages_(pages),
        purpose_(purpose),
        node_(node),
        next_frame_(pages.first / kPagesPerFrame),
        allowance_(allowance) {}

  /// It starts no more loads, if it has any of those pages.
  void cancel_for(const Region& region, PageRange pages) MEMX_LOCKED {
    cancelled_ |=
        &region == region_.get() && pages.first < pages_.end() && pages_.first < pages.end();
  }

 private:
  friend class Fetcher;

  PageMask wanted(const Frame& frame, bool whole_frames) const MEMX_LOCKED;
  /// How much of the allowance loading these would take.
  uint64_t cost_of(const Frame& frame, PageMask pages) const MEMX_LOCKED;

  const std::shared_ptr<Region> region_;
  const PageRange pages_;
  const Purpose purpose_;
  const Node node_;
  uint64_t next_frame_ MEMX_GUARDED;
  uint64_t allowance_ MEMX_GUARDED;
  size_t under_way_ MEMX_GUARDED = 0;
  std::optional<Time> denied_since_ MEMX_GUARDED;
  bool cancelled_ MEMX_GUARDED = false;
  Status failure_ MEMX_GUARDED;
  Sleepers awaiting_arrival_ MEMX_GUARDED;
};

class Fetcher {
 public:
  Fetcher(const Numa& numa, FrameMoves& moves, Allotment& allotment, const Reclaimer& reclaimer,
          Admission& admission, const Clock& clock)
      : numa_(numa),
        moves_(moves),
        allotment_(allotment),
        reclaimer_(reclaimer),
        admission_(admission),
        clock_(clock) {}

  /// For the node of the calling thread.
  std::shared_ptr<Fetch> prepare(std::shared_ptr<Region> region, PageRange pages,
                                 Fetch::Purpose purpose) MEMX_LOCKED;
  /// Starts loads until it would have to wait. True once there are no more to start.
  bool advance(Lock& lock, const std::shared_ptr<Fetch>& fetch) MEMX_LOCKED;
  /// After advance() gave false: waits for what stopped it.
  static void wait(Lock& lock, Fetch& fetch) MEMX_LOCKED;

  /// Prepares a request and runs it to the end. Returns the first failure.
  Status fetch(Lock& lock, std::shared_ptr<Region> region, PageRange pages, Fetch::Purpose purpose)
      MEMX_LOCKED;

 private:
  void arrived(Fetch& fetch, Frame& frame, PageMask pages, const Status& status) MEMX_LOCKED;

  const Numa& numa_;
  FrameMoves& moves_;
  Allotment& allotment_;
  const Reclaimer& reclaimer_;
  Admission& admission_;
  const Clock& clock_;
};

}  // namespace memx
