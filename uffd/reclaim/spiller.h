// When the pool goes to disk, and what became of the last try.
#pragma once

#include "uffd/memory/spill/spill.h"
#include "uffd/reclaim/alarm.h"

namespace memx {

/// Anyone may ask for a spill. Only the keeper writes.
class Spiller {
 public:
  Spiller(Pool& pool, Spill& spill, Alarm& alarm, const Clock& clock)
      : pool_(pool), spill_(spill), alarm_(alarm), clock_(clock) {}

  void request() MEMX_LOCKED;
  bool requested() const MEMX_LOCKED { return requested_; }
  bool writing() const MEMX_LOCKED { return writing_; }
  /// Meets the request. Returns whether that freed anything.
  bool write(Lock& lock) MEMX_LOCKED;

  /// The disk takes what is written, or it is time to try it again.
  bool works(Time now) const MEMX_LOCKED { return now >= retry_at_ || failure_.ok(); }
  /// What a spill could free: nothing for a while after one that failed or found nothing.
  uint64_t spillable_segments(Time now) const MEMX_LOCKED {
    return now >= retry_at_ ? pool_.spillable_segments() : 0;
  }
  const Status& failure() const MEMX_LOCKED { return failure_; }
  void forget_failure() MEMX_LOCKED;

 private:
  Pool& pool_;
  Spill& spill_;
  Alarm& alarm_;
  const Clock& clock_;
  bool requested_ MEMX_GUARDED = false;
  bool writing_ MEMX_GUARDED = false;
  Status failure_ MEMX_GUARDED;
  Time retry_at_ MEMX_GUARDED;
};

}  // namespace memx
