// The threads that wait for a claim to end, and the account of their time.
#pragma once

#include "uffd/table/frame.h"
#include "uffd/table/stall_histogram.h"

namespace memx {

class Stalls {
 public:
  /// A thread that faulted at `since` waits for the frame.
  void begin(Frame& frame, Time since) MEMX_LOCKED {
    note_waiter(since);
    ++threads_;
    frame.visitors.stalled_.push_back(since);
  }

  /// Its waiters are woken. Until `read_until` they were waiting for the disk.
  void end(Frame& frame, Time now, Time read_until) MEMX_LOCKED {
    for (const Time since : std::exchange(frame.visitors.stalled_, {})) {
      --threads_;
      count(since, now, read_until);
    }
  }

  /// The same for a call that waits for a read, with no fault.
  void begin_call(Time since) {
    note_waiter(since);
    ++calls_;
  }
  void end_call(Time since, Time now) {
    --calls_;
    count(since, now, now);
  }

  static size_t waiting_for(const Frame& frame) MEMX_LOCKED {
    return frame.visitors.stalled_.size();
  }
  /// Those that faulted.
  size_t threads() const { return threads_; }
  /// The time in which at least one thread was waiting.
  std::chrono::nanoseconds any(Time now) const {
    return threads_ + calls_ == 0 ? any_ : any_ + (now - any_since_);
  }

  /// Summed over threads.
  std::chrono::nanoseconds total{}, on_disk{};
  StallHistogram histogram;

 private:
  void note_waiter(Time since) {
    if (threads_ + calls_ == 0) any_since_ = std::max(any_since_, since);
  }
  void count(Time since, Time now, Time read_until) {
    const std::chrono::nanoseconds stall = now - since;
    total += stall;
    on_disk += std::max(read_until, since) - since;
    ++histogram.counts[StallHistogram::bucket_of(stall.count())];
    if (threads_ + calls_ == 0) any_ += now - std::exchange(any_since_, now);
  }

  size_t threads_ = 0;
  size_t calls_ = 0;
  std::chrono::nanoseconds any_{};
  Time any_since_;
};

}  // namespace memx
