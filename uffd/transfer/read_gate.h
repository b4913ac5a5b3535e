#pragma once

#include <atomic>
#include <deque>
#include <functional>

#include "core/mutex.h"

namespace memx {

/// Keeps part of the read-ahead back. Some disks, virtual ones above all, report nothing until
/// their queue is empty; what was kept back then refills it at once, not after the first frame has
/// been decoded and used. A short queue also lets a fault's own read through sooner. Thread-safe.
class ReadGate {
 public:
  using Start = std::function<void()>;

  /// At least 1.
  void set_limit(size_t reads) { limit_ = reads; }

  /// Calls `start` now, or from a later leave(). The read must end with a leave() of its own.
  void enter(Start start) {
    const MutexLock lock(mutex_);
    waiting_.push_back(std::move(start));
    admit();
  }

  void leave() {
    const MutexLock lock(mutex_);
    --in_flight_;
    admit();
  }

 private:
  void admit() MEMX_REQUIRES(mutex_) {
    while (!waiting_.empty() && in_flight_ < limit_) {
      const Start start = std::move(waiting_.front());
      waiting_.pop_front();
      ++in_flight_;
      const MutexUnlock unlock(mutex_);
      start();
    }
  }

  std::atomic<size_t> limit_ = 1;
  Mutex mutex_;
  std::deque<Start> waiting_ MEMX_GUARDED_BY(mutex_);
  size_t in_flight_ MEMX_GUARDED_BY(mutex_) = 0;
};

}  // namespace memx
