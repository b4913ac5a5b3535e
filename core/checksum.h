#pragma once

#include "core/units.h"

namespace memx {

/// XXH3 with 64 bits, using the widest vectors that the CPU has.
uint64_t checksum(Bytes data, uint64_t seed = 0);

/// Indexes keep the low 56 bits of a page's checksum, beside its codec.
inline constexpr uint64_t kPageChecksumMask = (uint64_t{1} << 56) - 1;

inline uint64_t page_checksum(Bytes encoded) { return checksum(encoded) & kPageChecksumMask; }

}  // namespace memx
