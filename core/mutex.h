// A mutex whose rules Clang checks, in `./dev lint`. Other compilers see a plain one.
#pragma once

#include <mutex>

#if defined(__clang__)
#define MEMX_LOCK_RULE(rule) __attribute__((rule))
#else
#define MEMX_LOCK_RULE(rule)
#endif

/// On data: it is used only with that mutex held.
#define MEMX_GUARDED_BY(mutex) MEMX_LOCK_RULE(guarded_by(mutex))
/// On a function or a lambda: its caller holds that mutex, or must not.
#define MEMX_REQUIRES(mutex) MEMX_LOCK_RULE(requires_capability(mutex))
#define MEMX_EXCLUDES(mutex) MEMX_LOCK_RULE(locks_excluded(mutex))

// For the types that are locks.
#define MEMX_CAPABILITY MEMX_LOCK_RULE(capability("mutex"))
#define MEMX_SCOPED_LOCK MEMX_LOCK_RULE(scoped_lockable)
#define MEMX_ACQUIRES(...) MEMX_LOCK_RULE(acquire_capability(__VA_ARGS__))
#define MEMX_RELEASES(...) MEMX_LOCK_RULE(release_capability(__VA_ARGS__))

namespace memx {

class MEMX_CAPABILITY Mutex : public std::mutex {
 public:
  /// For a lambda that is called by a template which knows nothing of the mutex. Checks nothing.
  void assume_held() const MEMX_LOCK_RULE(assert_capability(this)) {}
};

/// Fit for a std::condition_variable.
class MEMX_SCOPED_LOCK MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) MEMX_ACQUIRES(mutex) : unique_lock(mutex) {}
  ~MutexLock() MEMX_RELEASES() {}
};

/// Lets go of a mutex for a scope.
class MEMX_SCOPED_LOCK MutexUnlock {
 public:
  explicit MutexUnlock(Mutex& mutex) MEMX_RELEASES(mutex) : mutex_(mutex) { mutex_.unlock(); }
  MutexUnlock(const MutexUnlock&) = delete;
  ~MutexUnlock() MEMX_RELEASES() { mutex_.lock(); }

 private:
  std::mutex& mutex_;
};

}  // namespace memx
