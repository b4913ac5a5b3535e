#include "bench/scaling/kernel.h"

#include <bit>
#include <cstring>
#include <random>

namespace memx::bench {
namespace {

using Words = uint32_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));

constexpr size_t kLanes = sizeof(Floats) / sizeof(float);
constexpr size_t kSums = 4;
constexpr size_t kColumnsPerStep = 2 * kLanes * kSums;

/// Inlined into each caller, so that it is compiled for that caller's instruction set.
[[gnu::always_inline]] inline void multiply(const std::byte* row, size_t columns,
                                            const SplitVector& x, std::span<float> y) {
  for (float& product : y) {
    Floats sums[kSums] = {};
    size_t column = 0;
    for (; columns - column >= kColumnsPerStep; column += kColumnsPerStep) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kSums; ++i) {
        const size_t pair = column / 2 + i * kLanes;
        Words words;
        Floats even;
        Floats odd;
        std::memcpy(&words, row + pair * sizeof(uint32_t), sizeof words);
        std::memcpy(&even, &x.even[pair], sizeof even);
        std::memcpy(&odd, &x.odd[pair], sizeof odd);
        sums[i] += reinterpret_cast<Floats>(words << 16) * even +
                   reinterpret_cast<Floats>(words & 0xFFFF0000) * odd;
      }
    }
    const Floats lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    float sum = 0;
    for (size_t lane = 0; lane < kLanes; ++lane) sum += lanes[lane];
    for (; column < columns; ++column) {
      uint16_t bits = 0;
      std::memcpy(&bits, row + column * sizeof bits, sizeof bits);
      sum += std::bit_cast<float>(uint32_t{bits} << 16) *
             (column % 2 == 0 ? x.even : x.odd)[column / 2];
    }
    product = sum;
    row += columns * sizeof(uint16_t);
  }
}

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] void multiply_avx2(const std::byte* rows, size_t columns,
                                               const SplitVector& x, std::span<float> y) {
  multiply(rows, columns, x, y);
}
#endif

}  // namespace

SplitVector SplitVector::generate(size_t columns) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> element(-1, 1);
  SplitVector x;
  for (size_t column = 0; column < columns; column += 2) {
    x.even.push_back(element(random));
    x.odd.push_back(element(random));
  }
  return x;
}

void multiply_rows(const std::byte* rows, size_t columns, const SplitVector& x,
                   std::span<float> y) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return multiply_avx2(rows, columns, x, y);
  }
#endif
  multiply(rows, columns, x, y);
}

}  // namespace memx::bench
