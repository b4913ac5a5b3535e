// The pager's one mutex.
//
// Lock order: this one, then the pool's, then any other. Managed memory is never touched under it,
// and under a claim only where it is known to be mapped. A function that takes a Lock& may release
// it on the way; one that is only MEMX_LOCKED does not.
#pragma once

#include <chrono>
#include <functional>

#include "core/must_finish.h"
#include "core/mutex.h"
#include "uffd/table/sleepers.h"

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
  /// Has `errand` run as soon as the mutex is released. A thread that is woken under the mutex
  /// often takes its holder's core. There is room for one errand, which must outlive the call.
  void run_on_release(const std::function<void()>& errand) MEMX_LOCKED { errand_ = &errand; }

  /// In a forked child, which does not have them.
  void forget_waiters() { short_of_memory_.forget(); }

 private:
  friend class Lock;
  friend class Unlocked;
  friend class BareLock;

  void release(std::unique_lock<std::mutex>& held) {
    const std::function<void()>* errand = std::exchange(errand_, nullptr);
    held.unlock();
    if (errand != nullptr) (*errand)();
  }
  void sleep(std::unique_lock<std::mutex>& held, Sleepers& sleepers,
             std::optional<std::chrono::nanoseconds> longest) {
    // Releasing it for that would lose a wake-up.
    if (const std::function<void()>* errand = std::exchange(errand_, nullptr)) (*errand)();
    sleepers.sleep(held, longest);
  }

  std::mutex mutex_;
  Sleepers short_of_memory_;
  const std::function<void()>* errand_ = nullptr;
};

/// A hold on the mutex. The records and claims are not exception-safe, and need not be: for as
/// long as a Lock lives, released or not, no allocation throws.
class MEMX_SCOPED_LOCK Lock {
 public:
  /// For what waits on something that sends no signal.
  static constexpr std::chrono::milliseconds kRetryDelay{2};

  explicit Lock(PagerMutex& mutex) MEMX_ACQUIRES(pager_mutex)
      : held_(mutex.mutex_), mutex_(mutex) {}
  /// Takes over from keep_across_fork().
  Lock(PagerMutex& mutex, std::adopt_lock_t adopt) MEMX_ACQUIRES(pager_mutex)
      : held_(mutex.mutex_, adopt), mutex_(mutex) {}
  ~Lock() MEMX_RELEASES() {
    if (held_.owns_lock()) mutex_.release(held_);
  }

  void keep_across_fork() { held_.release(); }

  /// These release the mutex until the sleepers are woken.
  void wait(Sleepers& sleepers) { mutex_.sleep(held_, sleepers, {}); }
  void wait_for(Sleepers& sleepers, std::chrono::nanoseconds longest) {
    mutex_.sleep(held_, sleepers, longest);
  }

  /// Releases it until memory_may_be_free(), or for kRetryDelay.
  void wait_for_memory() { wait_for(mutex_.short_of_memory_, kRetryDelay); }
  void memory_may_be_free() { mutex_.short_of_memory_.wake_all(); }

 private:
  friend class Unlocked;

  std::unique_lock<std::mutex> held_;
  PagerMutex& mutex_;
  MustFinish must_finish_;
};

/// Releases the mutex for a scope.
class MEMX_SCOPED_LOCK Unlocked {
 public:
  explicit Unlocked(Lock& lock) MEMX_RELEASES(pager_mutex) : held_(lock.held_) {
    lock.mutex_.release(held_);
  }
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
