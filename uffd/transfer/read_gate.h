#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>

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
    std::unique_lock lock(mutex_);
    waiting_.push_back(std::move(start));
    admit(lock);
  }

  void leave() {
    std::unique_lock lock(mutex_);
    --in_flight_;
    admit(lock);
  }

 private:
  void admit(std::unique_lock<std::mutex>& lock) {
    while (!waiting_.empty() && in_flight_ < limit_) {
      const Start start = std::move(waiting_.front());
      waiting_.pop_front();
      ++in_flight_;
      lock.unlock();
      start();
      lock.lock();
    }
  }

  std::atomic<size_t> limit_ = 1;
  std::mutex mutex_;
  std::deque<Start> waiting_;
  size_t in_flight_ = 0;
};

}  // namespace memx
