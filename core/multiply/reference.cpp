#include "core/multiply/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/units.h"

namespace memx::multiply {
namespace {

/// Rounding this to a float gives what a fused multiply-add does: the product is exact, and a
/// double has more than twice a float's digits.
double add_product(float sum, Bf16 weight, Bf16 value) {
  return double{widen(weight)} * widen(value) + sum;
}

Bf16 without_denormal(Bf16 value) {
  return static_cast<Bf16>((value & 0x7F80) == 0 ? value & 0x8000 : value);
}

/// As x86's VDPBF16PS: the second product comes first, and denormals are zeros, in and out.
/// Columns from `end` on are zeros too, which matters only to the sign of a zero.
float add_pair(float sum, const Bf16* row, const Bf16* vector, size_t first, size_t end) {
  // What is less does not round to a normal number, even with an exponent of any size.
  constexpr double kLeastKept = 0x1p-126 - 0x1p-151;
  for (const size_t at : {first + 1, first}) {
    const double exact =
        at < end ? add_product(sum, without_denormal(row[at]), without_denormal(vector[at]))
                 : add_product(sum, 0, 0);
    sum = static_cast<float>(std::abs(exact) < kLeastKept ? std::copysign(0.0, exact) : exact);
  }
  return sum;
}

/// Adds the upper half to the lower until `left` sums remain.
void fold(std::span<float> sums, size_t left) {
  for (size_t half = sums.size() / 2; half >= left; half /= 2) {
    for (size_t lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
  }
}

/// `columns` is a multiple of kLanes.
template <size_t kLanes>
float sum_in_lanes(const Bf16* row, const Bf16* vector, size_t columns) {
  std::array<float, kLanes> sums{};
  for (size_t first = 0; first < columns; first += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      sums[lane] =
          static_cast<float>(add_product(sums[lane], row[first + lane], vector[first + lane]));
    }
  }
  fold(sums, 1);
  return sums[0];
}

float sum_in_pairs(const Bf16* row, const Bf16* vector, size_t columns) {
  std::array<float, 16> sums{};
  for (size_t first = 0; first < round_up(columns, 2 * sums.size()); first += 2) {
    float& sum = sums[first / 2 % sums.size()];
    sum = add_pair(sum, row, vector, first, columns);
  }
  fold(sums, 4);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

float sum_in_chains(const Bf16* row, const Bf16* vector, size_t columns) {
  float total = 0;
  for (size_t start = 0; start < columns; start += chain_length(columns)) {
    const size_t end = std::min(start + chain_length(columns), columns);
    float sum = 0;
    for (size_t first = start; first < end; first += 2) {
      sum = add_pair(sum, row, vector, first, end);
    }
    total = start == 0 ? sum : total + sum;
  }
  return total;
}

}  // namespace

float sum_of_products(Order order, const Bf16* row, const Bf16* vector, size_t columns) {
  if (order == Order::kPairs) return sum_in_pairs(row, vector, columns);
  if (order == Order::kChain) return sum_in_chains(row, vector, columns);
  const size_t whole = round_down(columns, 64);
  return add_last_columns(sum_in_lanes<64>(row, vector, whole), row + whole, vector + whole,
                          columns - whole);
}

float add_last_columns(float sum, const Bf16* row, const Bf16* vector, size_t columns) {
  const size_t grouped = round_down(columns, 16);
  sum += sum_in_lanes<8>(row, vector, grouped);
  for (size_t at = grouped; at < columns; ++at) {
    // Rounded apart, as in PyTorch. The compiler would otherwise be free to fuse the two steps.
    const volatile float term = widen(row[at]) * widen(vector[at]);
    sum += term;
  }
  return sum;
}

}  // namespace memx::multiply
