// From sums to results. Inlined, so that each kernel gets it in its own instruction set.
#pragma once

#include <span>

#include "core/multiply/product.h"

namespace memx::multiply {

/// To the nearest, and in a tie to the even one. A magnitude below `least_kept` becomes zero.
[[gnu::always_inline]] inline Bf16 narrow(float value, uint32_t least_kept) {
  constexpr uint32_t kSign = 0x80000000;
  constexpr uint32_t kInfinity = 0x7F800000;
  constexpr uint32_t kQuietNan = 0x7FC00000;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & ~kSign;
  const uint32_t kept = magnitude < least_kept ? bits & kSign : bits;
  const uint32_t rounded = magnitude > kInfinity ? kQuietNan : kept + 0x7FFF + (kept >> 16 & 1);
  return static_cast<Bf16>(rounded >> 16);
}

/// Adds the bias to the sums of the rows from `first_row` on, and writes them rounded.
[[gnu::always_inline]] inline void write_results(const Product& product, size_t vector,
                                                 size_t first_row, std::span<const float> sums) {
  constexpr uint32_t kLeastNormal = 0x00800000;
  const uint32_t least_kept = product.order == Order::kLanes ? 0 : kLeastNormal;
  const Bf16* __restrict bias = product.bias;
  Bf16* __restrict out = product.out + vector * product.out_stride + first_row;
  for (size_t row = 0; row < sums.size(); ++row) {
    const float sum = sums[row];
    out[row] = narrow(bias != nullptr ? sum + widen(bias[first_row + row]) : sum, least_kept);
  }
}

}  // namespace memx::multiply
