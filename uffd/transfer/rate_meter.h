#pragma once

#include <algorithm>

#include "core/clock.h"
#include "core/mutex.h"
#include "core/units.h"

namespace memx {

/// The recent speed of a device or of a kind of work, while it is being done. Thread-safe.
class RateMeter {
 public:
  explicit RateMeter(const Clock& clock) : clock_(clock) {}

  void add(uint64_t bytes, Duration took) {
    const MutexLock lock(mutex_);
    record(bytes, took);
  }

  /// For work that overlaps: time counts once while any is under way.
  void begin() {
    const MutexLock lock(mutex_);
    if (under_way_++ > 0) return;
    // A longer pause is one between two pieces of work, and says nothing of either.
    constexpr Duration kLongestPause = std::chrono::milliseconds(5);
    const Time now = clock_.now();
    idle_seconds_ +=
        std::chrono::duration<double>(std::min(now - counted_until_, kLongestPause)).count();
    counted_until_ = now;
  }
  void end(uint64_t bytes) {
    const MutexLock lock(mutex_);
    --under_way_;
    const Time now = clock_.now();
    record(bytes, now - counted_until_);
    counted_until_ = now;
  }

  /// Bytes a second; 0 until there is enough to go by.
  double rate() const {
    const MutexLock lock(mutex_);
    return bytes_ < 16 * kMiB || seconds_ <= 0 ? 0 : bytes_ / seconds_;
  }

  /// The share of recent time in which overlapping work was under way.
  double utilization() const {
    const MutexLock lock(mutex_);
    return seconds_ > 0 ? seconds_ / (seconds_ + idle_seconds_) : 0;
  }

 private:
  void record(uint64_t bytes, Duration took) MEMX_REQUIRES(mutex_) {
    constexpr double kMemory = 2.0 * kGiB;
    const double fade = 1 - static_cast<double>(bytes) / kMemory;
    idle_seconds_ *= fade;
    bytes_ = bytes_ * fade + static_cast<double>(bytes);
    seconds_ = seconds_ * fade + std::chrono::duration<double>(took).count();
  }

  const Clock& clock_;
  mutable Mutex mutex_;
  double bytes_ MEMX_GUARDED_BY(mutex_) = 0;
  double seconds_ MEMX_GUARDED_BY(mutex_) = 0;
  double idle_seconds_ MEMX_GUARDED_BY(mutex_) = 0;
  size_t under_way_ MEMX_GUARDED_BY(mutex_) = 0;
  Time counted_until_ MEMX_GUARDED_BY(mutex_);
};

}  // namespace memx
