#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>

namespace memx::sys {

/// For short, rare steps that a signal handler or a forked child may also take. A thread can take
/// it twice, and a child does not wait for a thread of its parent. Asynchronous signals wait
/// meanwhile: their handlers may fault, and the pager may need the lock. Not for a child of
/// vfork().
class ReentrantLock {
 public:
  class Hold {
   public:
    explicit Hold(ReentrantLock& lock);
    Hold(const Hold&) = delete;
    ~Hold();

   private:
    /// Null if the thread had it already.
    ReentrantLock* taken_ = nullptr;
    sigset_t blocked_before_;
  };

  /// For pthread_atfork. Signals stay as they are, and the thread must not have the lock already.
  void take_before_fork() { take(); }
  void release_after_fork() { holder_ = 0; }

 private:
  /// False if the thread had it already.
  bool take();

  /// The process in the upper half, and the thread in the lower.
  std::atomic<uint64_t> holder_ = 0;
};

}  // namespace memx::sys
