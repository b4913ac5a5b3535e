#pragma once

#include <algorithm>
#include <cstddef>

#include "core/moments.h"

namespace memx {

/// The largest of the values that were noted in the last two to four seconds.
class RecentPeak {
 public:
  void note(size_t value, Time now) {
    constexpr std::chrono::seconds kPeriod{2};
    if (now >= period_ends_) {
      earlier_ = now < period_ends_ + kPeriod ? latest_ : 0;
      latest_ = 0;
      period_ends_ = now + kPeriod;
    }
    latest_ = std::max(latest_, value);
  }
  size_t value() const { return std::max(earlier_, latest_); }

 private:
  size_t earlier_ = 0;
  size_t latest_ = 0;
  Time period_ends_;
};

}  // namespace memx
