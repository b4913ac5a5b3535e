#pragma once

#include <mutex>

#include "core/must_finish.h"

namespace memx {

/// A hold on the pager's mutex. The records and claims are not exception-safe, and need not be:
/// for as long as a Lock lives, released or not, no allocation throws.
class Lock : public std::unique_lock<std::mutex> {
 public:
  using unique_lock::unique_lock;

 private:
  MustFinish must_finish_;
};

/// Releases the mutex for a scope.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  Lock& lock_;
};

}  // namespace memx
