// The threads whose faults need memory that nobody has to spare.
#pragma once

#include <map>

#include "uffd/reclaim/reclaimer.h"
#include "uffd/serve/miss.h"

namespace memx {

/// Such a thread does not wait in the queue, where it would hold up those that can be served. It is
/// woken now and then to fault again, which also shows that it still wants the page, and gets
/// SIGBUS once it has tried for Reclaimer::kPatience.
class Refusals {
 public:
  Refusals(FrameTable& table, FaultBackend& backend, Reclaimer& reclaimer, Alarm& alarm,
           const Clock& clock)
      : table_(table), backend_(backend), reclaimer_(reclaimer), alarm_(alarm), clock_(clock) {}

  /// For a fault that got Room::kNoneToSpare, with the mutex held since then.
  void turn_away(Lock& lock, const Miss& miss) MEMX_LOCKED;

  /// The keeper's step: wakes the threads that have been turned away, if it is time.
  bool step(Lock& lock) MEMX_LOCKED;
  Time next_due() const MEMX_LOCKED { return next_due_; }

 private:
  struct Wait {
    Time since;
    /// Nothing while the thread sleeps.
    std::optional<Time> woken_at;
  };

  FrameTable& table_;
  FaultBackend& backend_;
  Reclaimer& reclaimer_;
  Alarm& alarm_;
  const Clock& clock_;
  /// By page and thread.
  std::map<std::pair<std::byte*, pid_t>, Wait> waits_ MEMX_GUARDED;
  Time next_due_ MEMX_GUARDED = Time::max();
};

}  // namespace memx
