#pragma once

#include <mutex>

namespace memx {

/// A hold on the pager's mutex.
using Lock = std::unique_lock<std::mutex>;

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
