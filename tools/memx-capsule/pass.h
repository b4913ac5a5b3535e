// The work that scan times and plan predicts.
#pragma once

#include <chrono>

#include "core/units.h"

namespace memx::tool {

inline void read_every_byte(Bytes bytes) {
  const auto* octets = reinterpret_cast<const unsigned char*>(bytes.data());
  const size_t size = bytes.size();
  unsigned char folded = 0;
  // Unrolled, the vectorised loop keeps up with memory.
#pragma GCC unroll 8
  for (size_t at = 0; at < size; ++at) folded ^= octets[at];
  [[maybe_unused]] const volatile unsigned char kept = folded;
}

/// Immutable.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace memx::tool
