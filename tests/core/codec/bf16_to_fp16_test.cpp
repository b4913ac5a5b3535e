#include "core/codec/bf16_to_fp16.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cfenv>
#include <cmath>

#include "core/codec/kernels.h"
#include "tests/core/codec/pages.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace memx::test {
namespace {

constexpr size_t kAllSize = 2 * 65536;

/// By arithmetic on values, where the product works on bits.
uint32_t expected_fp16(uint32_t bf16) {
  const uint32_t sign = bf16 & 0x8000;
  const double value = std::bit_cast<float>((bf16 & 0x7FFF) << 16);
  if (std::isnan(value)) return sign | 0x7E00 | (bf16 & 0x7F) << 3;
  if (value >= 65536) return sign | 0x7C00;
  const int exponent = value < 0x1p-14 ? -14 : std::ilogb(value);
  const auto steps = static_cast<uint32_t>(std::nearbyint(std::ldexp(value, 10 - exponent)));
  return sign | (((exponent + 14) << 10) + steps);
}

const Data kEveryValue = elements<uint16_t>([](size_t i) { return i; }, kAllSize);
const Data kExpected =
    elements<uint16_t>([](size_t i) { return expected_fp16(static_cast<uint32_t>(i)); }, kAllSize);

void expect_every_kernel_set_right() {
  for (const codecs::Kernels* kernels : codecs::supported_kernels()) {
    Data data = kEveryValue;
    auto* in_place = reinterpret_cast<uint8_t*>(data.data());
    kernels->bf16_to_fp16(in_place, kAllSize / codecs::kBlock, in_place);
    EXPECT_TRUE(data == kExpected) << kernels->name;
  }
}

TEST(Bf16ToFp16, KnownValues) {
  const std::vector<uint16_t> in{0x3880, 0x477F, 0x4780, 0x3300, 0x3301,
                                 0x33C0, 0x3420, 0x7FC0, 0xFF81};
  std::vector<uint16_t> out(in.size());
  bf16_to_fp16(std::as_bytes(std::span(in)), std::as_writable_bytes(std::span(out)));
  EXPECT_EQ(out, (std::vector<uint16_t>{0x0400, 0x7BF8, 0x7C00, 0, 1, 2, 2, 0x7E00, 0xFE08}));
}

TEST(Bf16ToFp16, EveryValueInEveryFloatingPointMode) {
  std::fenv_t saved;
  std::fegetenv(&saved);
  for (const int rounding : {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    std::fesetround(rounding);
    expect_every_kernel_set_right();
#ifdef __x86_64__
    constexpr unsigned kFlushToZero = 0x8000, kDenormalsAreZero = 0x0040;
    _mm_setcsr(_mm_getcsr() | kFlushToZero | kDenormalsAreZero);
    expect_every_kernel_set_right();
#endif
    std::fesetenv(&saved);
  }
}

TEST(Bf16ToFp16, AnyLengthAndAlignmentAlsoInPlace) {
  constexpr size_t kStart = 2 * 0x3370;
  for (size_t size = 0; size < 300; size += 2) {
    const Bytes expected = Bytes(kExpected).subspan(kStart, size);
    Data source(size + 1);
    Data target(size + 3);
    const MutableBytes in = std::span(source).last(size);
    const MutableBytes out = std::span(target).last(size);
    std::ranges::copy(Bytes(kEveryValue).subspan(kStart, size), in.begin());
    bf16_to_fp16(in, out);
    bf16_to_fp16(in, in);
    EXPECT_TRUE(std::ranges::equal(out, expected)) << size;
    EXPECT_TRUE(std::ranges::equal(in, expected)) << size;
  }
}

}  // namespace
}  // namespace memx::test
