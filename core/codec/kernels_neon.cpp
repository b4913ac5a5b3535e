// The block operations of kernels_portable.cpp for NEON, where a block is four vectors.
// The guard is for linters, which read every file on any machine.
#ifdef __aarch64__

#include <arm_neon.h>

#include "core/codec/kernel_tables.h"
#include "core/codec/kernels.h"

// Every aarch64 CPU has NEON.
#define MEMX_KERNEL

namespace memx::codecs {
namespace {

using Quarter = uint8x16_t;
using Block = std::array<Quarter, 4>;

struct Pair {
  Block first;
  Block second;
};

template <class QuarterAt>
[[gnu::always_inline]] inline Block block_of(QuarterAt quarter_at) {
  return {quarter_at(0), quarter_at(1), quarter_at(2), quarter_at(3)};
}

inline Block load(const uint8_t* from) {
  return block_of([&](size_t i) { return vld1q_u8(from + 16 * i); });
}

inline void store(uint8_t* to, Block block) {
  for (size_t i = 0; i < block.size(); ++i) vst1q_u8(to + 16 * i, block[i]);
}

/// NEON has no intrinsic for a store past the cache.
inline void stream(uint8_t* to, Block block) { store(to, block); }

inline Block splat(uint8_t value) {
  return block_of([&](size_t) { return vdupq_n_u8(value); });
}

inline Block both(Block a, Block b) {
  return block_of([&](size_t i) { return a[i] & b[i]; });
}

inline Block pick_bits(Block mask, Block if_set, Block if_clear) {
  return block_of([&](size_t i) { return vbslq_u8(mask[i], if_set[i], if_clear[i]); });
}

template <int kBits>
inline Block shift_left(Block block) {
  return block_of([&](size_t i) { return vshlq_n_u8(block[i], kBits); });
}

template <int kBits>
inline Block shift_right(Block block) {
  return block_of([&](size_t i) { return vshrq_n_u8(block[i], kBits); });
}

/// In each byte, the bit that it has in its byte of a mask.
inline Quarter own_bits() { return vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201)); }

inline uint64_t equal(Block a, Block b) {
  const Block bits = block_of([&](size_t i) { return vceqq_u8(a[i], b[i]) & own_bits(); });
  // Three rounds of adding neighbours gather the bits of eight bytes in one.
  const Quarter fours = vpaddq_u8(vpaddq_u8(bits[0], bits[1]), vpaddq_u8(bits[2], bits[3]));
  return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(fours, fours)), 0);
}

/// 0xFF in the bytes whose bit is set.
inline Block spread(uint64_t mask) {
  const Quarter bytes = vreinterpretq_u8_u64(vdupq_n_u64(mask));
  const auto eight_of = [](size_t byte) { return vdup_n_u8(static_cast<uint8_t>(byte)); };
  return block_of([&](size_t i) {
    const Quarter sources = vcombine_u8(eight_of(2 * i), eight_of(2 * i + 1));
    return vtstq_u8(vqtbl1q_u8(bytes, sources), own_bits());
  });
}

inline Block invert_where(uint64_t mask, Block block, Block bits) {
  const Block flips = both(spread(mask), bits);
  return block_of([&](size_t i) { return block[i] ^ flips[i]; });
}

inline Block pick_where_equal(Block a, Block b, Block if_equal, Block otherwise) {
  return pick_bits(block_of([&](size_t i) { return vceqq_u8(a[i], b[i]); }), if_equal, otherwise);
}

inline Block load_nibbles(const uint8_t* from) {
  const Quarter first = vld1q_u8(from);
  const Quarter second = vld1q_u8(from + 16);
  const Quarter lower = vdupq_n_u8(15);
  return {first & lower, second & lower, vshrq_n_u8(first, 4), vshrq_n_u8(second, 4)};
}

inline void store_nibbles(uint8_t* to, Block block) {
  vst1q_u8(to, vsliq_n_u8(block[0], block[2], 4));
  vst1q_u8(to + 16, vsliq_n_u8(block[1], block[3], 4));
}

inline Block translate(Block codes, const PackedTable& table) {
  return block_of([&](size_t i) { return vqtbl1q_u8(vld1q_u8(table.data()), codes[i]); });
}

inline Pair zip(Block even, Block odd) {
  const auto from = [&](size_t i) -> Block {
    return {vzip1q_u8(even[i], odd[i]), vzip2q_u8(even[i], odd[i]),
            vzip1q_u8(even[i + 1], odd[i + 1]), vzip2q_u8(even[i + 1], odd[i + 1])};
  };
  return {from(0), from(2)};
}

inline Pair unzip(Block first, Block second) {
  return {{vuzp1q_u8(first[0], first[1]), vuzp1q_u8(first[2], first[3]),
           vuzp1q_u8(second[0], second[1]), vuzp1q_u8(second[2], second[3])},
          {vuzp2q_u8(first[0], first[1]), vuzp2q_u8(first[2], first[3]),
           vuzp2q_u8(second[0], second[1]), vuzp2q_u8(second[2], second[3])}};
}

/// Returns the end of what it kept.
inline uint8_t* compress_eight(uint8x8_t bytes, uint64_t mask, uint8_t* to) {
  vst1_u8(to, vtbl1_u8(bytes, vcreate_u8(kPositions[mask & 0xFF])));
  return to + std::popcount(mask & 0xFF);
}

inline void compress(Block block, uint64_t mask, uint8_t* to) {
  for (const Quarter quarter : block) {
    to = compress_eight(vget_low_u8(quarter), mask, to);
    to = compress_eight(vget_high_u8(quarter), mask >> 8, to);
    mask >>= 16;
  }
}

/// In each byte that is 0xFF, the number of such bytes before it.
inline Quarter ranks_of(Quarter chosen) {
  // A chosen byte is -1, so its prefix sum is its rank, inverted.
  const Quarter zeros = vdupq_n_u8(0);
  Quarter sums = chosen + vextq_u8(zeros, chosen, 15);
  sums += vextq_u8(zeros, sums, 14);
  sums += vextq_u8(zeros, sums, 12);
  sums += vextq_u8(zeros, sums, 8);
  return ~sums;
}

[[gnu::always_inline]] inline Block look_up(uint64_t low, uint64_t high, Block first, Block second,
                                            Block third, const uint8_t* escapes) {
  const Block lows = spread(low);
  const Block highs = spread(high);
  const Block escaped = block_of([&](size_t i) {
    const int earlier = std::popcount(low & high & ((uint64_t{1} << 16 * i) - 1));
    return vqtbl1q_u8(vld1q_u8(escapes + earlier), ranks_of(lows[i] & highs[i]));
  });
  return pick_bits(highs, pick_bits(lows, escaped, third), pick_bits(lows, second, first));
}

/// In integers, because the instruction that narrows floats obeys the caller's rounding mode.
inline uint16x8_t to_fp16(uint16x8_t values) {
  const auto all = [](uint16_t value) { return vdupq_n_u16(value); };
  const uint16x8_t magnitude = values & all(0x7FFF);
  const uint16x8_t exponent = magnitude >> 7;
  const uint16x8_t mantissa = (values & all(0x7F)) << 3;

  // All that is too large becomes 2^16, whose bits are then those of infinity.
  const uint16x8_t normal = (vminq_u16(magnitude, all((127 + 16) << 7)) - all((127 - 15) << 7))
                            << 3;

  // A negative count shifts right, and 12 bits leave nothing. vrshlq rounds ties up, so one is
  // taken from the values that should round down to an even number.
  const uint16x8_t significand = mantissa | all(0x400);
  const int16x8_t shift =
      vmaxq_s16(vreinterpretq_s16_u16(exponent - all(127 - 14)), vdupq_n_s16(-12));
  const uint16x8_t even = ~vshlq_u16(significand, shift) & all(1);
  const uint16x8_t subnormal = vrshlq_u16(significand - even, shift);

  const uint16x8_t number = vbslq_u16(vcgeq_u16(exponent, all(127 - 14)), normal, subnormal);
  const uint16x8_t is_nan = vcgtq_u16(magnitude, all(0x7F80));
  return (values & all(0x8000)) | vbslq_u16(is_nan, mantissa | all(0x7E00), number);
}

inline Block to_fp16(Block block) {
  return block_of(
      [&](size_t i) { return vreinterpretq_u8_u16(to_fp16(vreinterpretq_u16_u8(block[i]))); });
}

}  // namespace
}  // namespace memx::codecs

#include "core/codec/kernel_loops.h"

constinit const memx::codecs::Kernels memx::codecs::kNeonKernels = kernels_named("neon");

#endif
