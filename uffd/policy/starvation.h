#pragma once

#include <algorithm>
#include <cstdint>

#include "core/moments.h"

namespace memx {

/// How large a ring is worth the reads that it adds, which is more than the least only while
/// readers wait for most of the time. Makes no system calls and reads no clock.
class Starvation {
 public:
  /// `misses` and `waited` are totals so far.
  void note(uint64_t misses, Duration waited, Time now) {
    constexpr uint64_t kMissesPerStep = 24;
    if (misses - misses_ < kMissesPerStep) return;
    const Duration span = now - since_;
    const Duration lately = waited - waited_;
    if (lately > span * 11 / 20) frames_ = std::min(frames_ + 1, kMost);
    if (lately < span * 9 / 20) frames_ = std::max(frames_ - 1, kFewest);
    misses_ = misses;
    waited_ = waited;
    since_ = now;
  }

  size_t frames() const { return frames_; }

 private:
  static constexpr size_t kFewest = 3;
  static constexpr size_t kMost = 13;

  size_t frames_ = kFewest;
  uint64_t misses_ = 0;
  Duration waited_{};
  Time since_;
};

}  // namespace memx
