// The pager's one mutex.
//
// Lock order: this one, then the pool's, then any other. Managed memory is never touched under it,
// and under a claim only where it is known to be mapped. A function that takes a Lock& may release
// it on the way; one that is only MEMX_LOCKED does not.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>

#include "core/must_finish.h"
#include "core/mutex.h"

namespace memx {

/// What the annotations call the mutex. Clang cannot tell that the many parts of a pager refer to
/// the same one, so they all name this instead.
inline constinit struct MEMX_CAPABILITY PagerMutexName {
} pager_mutex;

#define MEMX_GUARDED MEMX_GUARDED_BY(::memx::pager_mutex)
#define MEMX_LOCKED MEMX_REQUIRES(::memx::pager_mutex)
#define MEMX_UNLOCKED MEMX_EXCLUDES(::memx::pager_mutex)

class PagerMutex {
 public:
  /// In a forked child, which does not have them.
  void forget_waiters() { std::construct_at(&changed_); }

 private:
  friend class Lock;
  friend class BareLock;

  std::mutex mutex_;
  std::condition_variable changed_;
};

/// A hold on the mutex. The records and claims are not exception-safe, and need not be: for as
/// long as a Lock lives, released or not, no allocation throws.
class MEMX_SCOPED_LOCK Lock {
 public:
  /// For what waits on something that sends no signal.
  static constexpr std::chrono::milliseconds kRetryDelay{2};

  explicit Lock(PagerMutex& mutex) MEMX_ACQUIRES(pager_mutex)
      : held_(mutex.mutex_), changed_(mutex.changed_) {}
  /// Takes over from keep_across_fork().
  Lock(PagerMutex& mutex, std::adopt_lock_t adopt) MEMX_ACQUIRES(pager_mutex)
      : held_(mutex.mutex_, adopt), changed_(mutex.changed_) {}
  ~Lock() MEMX_RELEASES() {}

  void keep_across_fork() { held_.release(); }

  /// Says that a claim has ended, memory has been freed, or a request is done.
  void notify_all() { changed_.notify_all(); }
  /// These release the mutex until then. They may return sooner.
  void wait() { changed_.wait(held_); }
  void wait_for(std::chrono::microseconds longest) { changed_.wait_for(held_, longest); }
  template <class Condition>
  void wait_for(std::chrono::milliseconds longest, Condition condition) {
    changed_.wait_for(held_, longest, condition);
  }

 private:
  friend class Unlocked;

  std::unique_lock<std::mutex> held_;
  std::condition_variable& changed_;
  MustFinish must_finish_;
};

/// Releases the mutex for a scope.
class MEMX_SCOPED_LOCK Unlocked {
 public:
  explicit Unlocked(Lock& lock) MEMX_RELEASES(pager_mutex) : held_(lock.held_) { held_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() MEMX_RELEASES() { held_.lock(); }

 private:
  std::unique_lock<std::mutex>& held_;
};

/// A hold under which an allocation may throw: for work that allocates only in its first step.
class MEMX_SCOPED_LOCK BareLock {
 public:
  explicit BareLock(PagerMutex& mutex) MEMX_ACQUIRES(pager_mutex) : held_(mutex.mutex_) {}
  ~BareLock() MEMX_RELEASES() {}

 private:
  std::lock_guard<std::mutex> held_;
};

}  // namespace memx
