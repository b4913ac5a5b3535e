#include "core/multiply/reference.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/units.h"

namespace memx::multiply {
namespace {

constexpr uint32_t kSignBit = 0x80000000;
constexpr uint32_t kExponentBits = 0x7F800000;
constexpr uint32_t kQuietNan = 0x7FC00000;

/// Rounding this to a float gives what a fused multiply-add does: the product is exact, and a
/// double has more than twice a float's digits.
double add_product(float sum, Bf16 weight, Bf16 value) {
  return double{widen(weight)} * widen(value) + sum;
}

Bf16 without_denormal(Bf16 value) {
  return (value & kExponentBits >> 16) == 0 ? static_cast<Bf16>(value & kSignBit >> 16) : value;
}

/// As x86's VDPBF16PS: the second product comes first, and denormals are zeros, in and out.
float add_pair(float sum, const Bf16* row, const Bf16* vector, size_t first, size_t end) {
  // What is less does not round to a normal number, even with an exponent of any size.
  constexpr double kLeastKept = 0x1p-126 - 0x1p-151;
  for (size_t at = std::min(first + 2, end); at-- > first;) {
    const double exact = add_product(sum, without_denormal(row[at]), without_denormal(vector[at]));
    sum = std::abs(exact) < kLeastKept ? 0 : static_cast<float>(exact);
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
  for (size_t first = 0; first < columns; first += 2) {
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
    total += sum;
  }
  return total;
}

/// To the nearest, and in a tie to the even one.
Bf16 narrow(float value, bool keep_denormal) {
  auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) bits = kQuietNan;
  if (!keep_denormal && (bits & kExponentBits) == 0) bits &= kSignBit;
  return static_cast<Bf16>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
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
    sum = static_cast<float>(add_product(sum, row[at], vector[at]));
  }
  return sum;
}

void write_results(const Product& product, size_t vector, size_t first_row,
                   std::span<const float> sums) {
  const bool keep_denormal = product.order == Order::kLanes;
  const Bf16* bias = product.bias;
  Bf16* out = product.out + vector * product.out_stride + first_row;
  for (size_t row = 0; row < sums.size(); ++row) {
    // Kernels that fill a block with zeros may differ in the sign of a zero sum. Adding 0 ends
    // that.
    const float sum = sums[row] + 0.0F;
    out[row] = narrow(bias != nullptr ? sum + widen(bias[first_row + row]) : sum, keep_denormal);
  }
}

}  // namespace memx::multiply
