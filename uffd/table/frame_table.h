// The regions of a pager, and the claims through which its parts share their frames.
#pragma once

#include <map>

#include "uffd/backend/fault_backend.h"
#include "uffd/table/region.h"
#include "uffd/table/stalls.h"

namespace memx {

class FrameTable {
 public:
  /// What has to follow the end of a claim.
  class Listener {
   public:
    virtual void claim_ended(Frame& frame) MEMX_LOCKED = 0;
    /// Threads that waited for it are about to run.
    virtual void stalls_ended() MEMX_LOCKED = 0;

   protected:
    ~Listener() = default;
  };

  /// By first address.
  using Regions = std::map<const std::byte*, std::shared_ptr<Region>>;

  FrameTable(FaultBackend& backend, const Clock& clock, Listener& listener)
      : backend_(backend), clock_(clock), listener_(listener) {}

  PagerMutex& mutex() { return mutex_; }

  uint32_t new_region_number() MEMX_LOCKED { return ++last_region_number_; }
  void add(const std::shared_ptr<Region>& region) MEMX_LOCKED;
  void remove(const Region& region) MEMX_LOCKED { regions_.erase(region.bytes().data()); }
  const Regions& regions() const MEMX_LOCKED { return regions_; }
  std::shared_ptr<Region> region_at(const std::byte* address) const MEMX_LOCKED;
  /// `action(frame)` may release the mutex only while no region can be removed.
  template <class Action>
  void for_each_frame(Action action) const MEMX_LOCKED {
    for (const auto& [start, region] : regions_) {
      region->for_each_frame(region->all_pages(),
                             [&](Frame& frame, PageMask) MEMX_LOCKED { action(frame); });
    }
  }

  /// The frame must be free. `faulted_at` is given for a thread that is to be woken at the end.
  void claim(Frame& frame, std::optional<Time> faulted_at = {}) MEMX_LOCKED;
  /// A thread that faulted at `since` is to be woken when another's claim ends.
  void stall(Frame& frame, Time since) MEMX_LOCKED { stalls_.begin(frame, since); }
  /// Ends a claim and wakes those who waited for it. The frame may be gone on return, unless the
  /// caller has a reference to its region. `read_until` is when the claim's reads ended, if it had
  /// any.
  void release(Lock& lock, Frame& frame, Time read_until = {}) MEMX_LOCKED;
  static void wait_for_claim(Lock& lock, const Frame& frame) MEMX_LOCKED {
    while (frame.busy()) lock.wait(frame.visitors.callers_);
  }
  /// Counts the time that `wait` takes as a stall on the disk.
  template <class Wait>
  void stall_call(Wait wait) MEMX_LOCKED {
    const Time since = clock_.now();
    stalls_.begin_call(since);
    wait();
    stalls_.end_call(since, clock_.now());
  }
  /// Until some region's last claim ends.
  void wait_for_quiet(Lock& lock) MEMX_LOCKED { lock.wait(awaiting_quiet_); }
  size_t claims() const MEMX_LOCKED { return claims_; }
  const Stalls& stalls() const MEMX_LOCKED { return stalls_; }

  /// In a forked child, which has none of the threads that waited.
  void forget_waiters() MEMX_LOCKED;

  /// Checks each frame, and recounts claims and stalls. Aborts on a mismatch.
  void audit() const MEMX_LOCKED;

 private:
  FaultBackend& backend_;
  const Clock& clock_;
  Listener& listener_;
  PagerMutex mutex_;
  Regions regions_ MEMX_GUARDED;
  uint32_t last_region_number_ MEMX_GUARDED = 0;
  /// The number of busy frames, and so the sum of Region::claims.
  size_t claims_ MEMX_GUARDED = 0;
  Stalls stalls_ MEMX_GUARDED;
  Sleepers awaiting_quiet_ MEMX_GUARDED;
};

}  // namespace memx
