// The threads that wait for a claim to end, and the account of their time.
#pragma once

#include "uffd/table/frame.h"
#include "uffd/table/stall_histogram.h"

namespace memx {

class Stalls {
 public:
  /// A thread that faulted at `since` waits for the frame.
  void begin(Frame& frame, Time since) MEMX_LOCKED {
    if (waiters_.empty()) any_since_ = std::max(any_since_, since);
    waiters_.push_back({&frame, since});
    ++frame.visitors.stalled_;
  }

  /// Its waiters are woken. Until `read_until` they were waiting for the disk.
  void end(Frame& frame, Time now, Time read_until) MEMX_LOCKED {
    std::erase_if(waiters_, [&](const Waiter& waiter) {
      if (waiter.frame != &frame) return false;
      const std::chrono::nanoseconds stall = now - waiter.since;
      total += stall;
      on_disk += std::max(read_until, waiter.since) - waiter.since;
      ++histogram.counts[StallHistogram::bucket_of(stall.count())];
      return true;
    });
    frame.visitors.stalled_ = 0;
    if (waiters_.empty()) any_ += now - std::exchange(any_since_, now);
  }

  static size_t waiting_for(const Frame& frame) MEMX_LOCKED { return frame.visitors.stalled_; }
  size_t threads() const { return waiters_.size(); }
  /// The time in which at least one thread was waiting.
  std::chrono::nanoseconds any(Time now) const {
    return waiters_.empty() ? any_ : any_ + (now - any_since_);
  }

  /// Summed over threads.
  std::chrono::nanoseconds total{}, on_disk{};
  StallHistogram histogram;

 private:
  struct Waiter {
    const Frame* frame;
    Time since;
  };

  std::vector<Waiter> waiters_;
  std::chrono::nanoseconds any_{};
  Time any_since_;
};

}  // namespace memx
