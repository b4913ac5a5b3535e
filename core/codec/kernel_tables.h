// What the instruction sets that cannot compress bytes by a mask look up instead.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace memx::codecs {

/// For each 8-bit mask, the positions of its set bits, one in a byte.
inline constexpr auto kPositions = [] {
  std::array<uint64_t, 256> positions{};
  for (size_t mask = 0; mask < positions.size(); ++mask) {
    for (int bit = 7; bit >= 0; --bit) {
      if ((mask >> bit & 1) != 0) positions[mask] = positions[mask] << 8 | bit;
    }
  }
  return positions;
}();

}  // namespace memx::codecs
