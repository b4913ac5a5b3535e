#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace memx {

/// Counts stalls by their length, in four buckets for each doubling. A plain value.
struct StallHistogram {
  /// The last takes all from about a minute upward.
  static constexpr size_t kBuckets = 104;

  static constexpr size_t bucket_of(uint64_t nanoseconds) {
    const uint64_t units = nanoseconds >> kUnitBits;
    const size_t doublings = std::max<size_t>(std::bit_width(units), 3) - 3;
    return std::min<size_t>(4 * doublings + (units >> doublings), kBuckets - 1);
  }
  /// The least number of nanoseconds in the bucket. Also defined for kBuckets.
  static constexpr uint64_t start_of(size_t bucket) {
    const size_t doublings = std::max<size_t>(bucket / 4, 1) - 1;
    return uint64_t{bucket - 4 * doublings} << doublings << kUnitBits;
  }

  std::array<uint64_t, kBuckets> counts{};

 private:
  static constexpr unsigned kUnitBits = 9;
};

}  // namespace memx
