// How much freed memory the block cache may keep.
#pragma once

#include <cstdint>
#include <optional>

namespace memx {

struct RamLimits {
  /// The most that freed blocks may add up to.
  uint64_t cache_bytes = 0;
  /// With less memory available than this, none are kept.
  uint64_t pressure_bytes = 0;

  /// Fills in what the caller left open. `usable` is `physical`, or the cgroup's limit if less.
  static RamLimits choose(std::optional<uint64_t> cache_bytes,
                          std::optional<uint64_t> pressure_bytes, uint64_t usable,
                          uint64_t physical);

  /// Whether taking `wanted` more bytes would leave too little.
  bool is_pressure(uint64_t available, uint64_t wanted) const {
    return available < wanted || available - wanted < pressure_bytes;
  }

  friend bool operator==(RamLimits, RamLimits) = default;
};

}  // namespace memx
