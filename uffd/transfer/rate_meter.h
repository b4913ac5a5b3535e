#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>

#include "core/units.h"

namespace memx {

/// The recent speed of a device or of a kind of work, while it is being done. Thread-safe.
class RateMeter {
 public:
  using Clock = std::chrono::steady_clock;

  void add(uint64_t bytes, Clock::duration took) {
    const std::lock_guard lock(mutex_);
    record(bytes, took);
  }

  /// For work that overlaps: time counts once while any is under way.
  void begin() {
    const std::lock_guard lock(mutex_);
    if (under_way_++ > 0) return;
    // A longer pause is one between two pieces of work, and says nothing of either.
    constexpr Clock::duration kLongestPause = std::chrono::milliseconds(5);
    const Clock::time_point now = Clock::now();
    idle_seconds_ +=
        std::chrono::duration<double>(std::min(now - counted_until_, kLongestPause)).count();
    counted_until_ = now;
  }
  void end(uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    --under_way_;
    const Clock::time_point now = Clock::now();
    record(bytes, now - counted_until_);
    counted_until_ = now;
  }

  /// Bytes a second; 0 until there is enough to go by.
  double rate() const {
    const std::lock_guard lock(mutex_);
    return bytes_ < 16 * kMiB ? 0 : bytes_ / seconds_;
  }

  /// The share of recent time in which overlapping work was under way.
  double utilization() const {
    const std::lock_guard lock(mutex_);
    return seconds_ > 0 ? seconds_ / (seconds_ + idle_seconds_) : 0;
  }

 private:
  void record(uint64_t bytes, Clock::duration took) {
    constexpr double kMemory = 2.0 * kGiB;
    const double fade = 1 - static_cast<double>(bytes) / kMemory;
    idle_seconds_ *= fade;
    bytes_ = bytes_ * fade + static_cast<double>(bytes);
    seconds_ = seconds_ * fade + std::chrono::duration<double>(took).count();
  }

  mutable std::mutex mutex_;
  double bytes_ = 0;
  double seconds_ = 0;
  double idle_seconds_ = 0;
  size_t under_way_ = 0;
  Clock::time_point counted_until_;
};

}  // namespace memx
