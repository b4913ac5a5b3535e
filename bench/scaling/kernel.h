// A BF16 matrix times a vector, about as fast as memory gives the rows.
#pragma once

#include <vector>

#include "core/units.h"

namespace memx::bench {

/// A word holds two BF16 values, so the vector is kept as its even and its odd elements.
struct SplitVector {
  /// The same on every call, and good for rows of up to `columns`.
  static SplitVector generate(size_t columns);

  std::vector<float> even;
  std::vector<float> odd;
};

/// Fills `y` from as many rows, which may have any alignment. Equal bytes give equal bits.
void multiply_rows(const std::byte* rows, size_t columns, const SplitVector& x, std::span<float> y);

}  // namespace memx::bench
