// The threads whose faults need memory that nobody has to spare.
#pragma once

#include <sys/types.h>

#include <map>

#include "uffd/frame.h"
#include "uffd/lock.h"

namespace memx {

struct Machinery;

/// Such a thread does not wait in the queue, where it would hold up those that can be served. It is
/// woken now and then to fault again, which also shows that it still wants the page, and gets
/// SIGBUS once it has tried for Reclaimer::kPatience. Guarded by the pager's mutex.
class Refusals {
 public:
  explicit Refusals(Machinery& machinery) : machinery_(machinery) {}

  /// For a fault that got Room::kNoneToSpare, with the mutex held since then.
  void turn_away(Lock& lock, Frame& frame, size_t page, pid_t thread, Time faulted_at);

  /// The keeper's step: wakes the threads that have been turned away, if it is time.
  bool step(Lock& lock);
  Time next_due() const { return next_due_; }

 private:
  struct Wait {
    Time since;
    /// Nothing while the thread sleeps.
    std::optional<Time> woken_at;
  };

  Machinery& machinery_;
  /// By page and thread.
  std::map<std::pair<std::byte*, pid_t>, Wait> waits_;
  Time next_due_ = Time::max();
};

}  // namespace memx
