// The block operations of kernels_portable.cpp for AVX2, where a block is two vectors.
#include <immintrin.h>

#include "core/codec/kernel_tables.h"
#include "core/codec/kernels.h"

#define MEMX_KERNEL [[gnu::target("avx2,f16c,popcnt")]]

namespace memx::codecs {
namespace {

using Half = __m256i;

struct Block {
  Half front;
  Half back;
};

struct Pair {
  Block first;
  Block second;
};

MEMX_KERNEL inline Block load(const uint8_t* from) {
  const auto* halves = reinterpret_cast<const __m256i_u*>(from);
  return {_mm256_loadu_si256(halves), _mm256_loadu_si256(halves + 1)};
}

MEMX_KERNEL inline void store(uint8_t* to, Block block) {
  _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to), block.front);
  _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to) + 1, block.back);
}

MEMX_KERNEL inline void stream(uint8_t* to, Block block) {
  _mm256_stream_si256(reinterpret_cast<Half*>(to), block.front);
  _mm256_stream_si256(reinterpret_cast<Half*>(to) + 1, block.back);
}

MEMX_KERNEL inline Block splat(uint8_t value) {
  const Half half = _mm256_set1_epi8(static_cast<char>(value));
  return {half, half};
}

MEMX_KERNEL inline Block both(Block a, Block b) { return {a.front & b.front, a.back & b.back}; }

MEMX_KERNEL inline Block pick_bits(Block mask, Block if_set, Block if_clear) {
  return {(if_set.front & mask.front) | (if_clear.front & ~mask.front),
          (if_set.back & mask.back) | (if_clear.back & ~mask.back)};
}

template <int kBits>
MEMX_KERNEL inline Block shift_left(Block block) {
  return {_mm256_slli_epi16(block.front, kBits), _mm256_slli_epi16(block.back, kBits)};
}

template <int kBits>
MEMX_KERNEL inline Block shift_right(Block block) {
  return {_mm256_srli_epi16(block.front, kBits), _mm256_srli_epi16(block.back, kBits)};
}

MEMX_KERNEL inline uint64_t equal(Half a, Half b) {
  return static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_cmpeq_epi8(a, b)));
}

MEMX_KERNEL inline uint64_t equal(Block a, Block b) {
  return equal(a.front, b.front) | equal(a.back, b.back) << 32;
}

constexpr int64_t kEveryByte = 0x0101010101010101;

/// 0xFF in the bytes whose bit is set.
MEMX_KERNEL inline Block spread(uint64_t mask) {
  const Half copies = _mm256_set1_epi64x(static_cast<int64_t>(mask));
  const Half front = _mm256_setr_epi64x(0, kEveryByte, 2 * kEveryByte, 3 * kEveryByte);
  const Half back = front | _mm256_set1_epi8(4);
  const Half bit = _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201));
  return {_mm256_cmpeq_epi8(_mm256_shuffle_epi8(copies, front) & bit, bit),
          _mm256_cmpeq_epi8(_mm256_shuffle_epi8(copies, back) & bit, bit)};
}

MEMX_KERNEL inline Block invert_where(uint64_t mask, Block block, Block bits) {
  const Block flips = both(spread(mask), bits);
  return {block.front ^ flips.front, block.back ^ flips.back};
}

MEMX_KERNEL inline Block pick_where_equal(Block a, Block b, Block if_equal, Block otherwise) {
  return {_mm256_blendv_epi8(otherwise.front, if_equal.front, _mm256_cmpeq_epi8(a.front, b.front)),
          _mm256_blendv_epi8(otherwise.back, if_equal.back, _mm256_cmpeq_epi8(a.back, b.back))};
}

MEMX_KERNEL inline Block load_nibbles(const uint8_t* from) {
  const Half pairs = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
  return both({pairs, _mm256_srli_epi16(pairs, 4)}, splat(15));
}

MEMX_KERNEL inline void store_nibbles(uint8_t* to, Block block) {
  _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to),
                      block.front | _mm256_slli_epi16(block.back, 4));
}

MEMX_KERNEL inline Block translate(Block codes, const PackedTable& table) {
  const Half tables = _mm256_broadcastsi128_si256(
      _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(table.data())));
  return {_mm256_shuffle_epi8(tables, codes.front), _mm256_shuffle_epi8(tables, codes.back)};
}

MEMX_KERNEL inline Block zip(Half even, Half odd) {
  const Half low = _mm256_unpacklo_epi8(even, odd);
  const Half high = _mm256_unpackhi_epi8(even, odd);
  return {_mm256_permute2x128_si256(low, high, 0x20), _mm256_permute2x128_si256(low, high, 0x31)};
}

MEMX_KERNEL inline Pair zip(Block even, Block odd) {
  return {zip(even.front, odd.front), zip(even.back, odd.back)};
}

MEMX_KERNEL inline Half even_bytes(Block block) {
  const Half even = _mm256_set1_epi16(0xFF);
  return _mm256_permute4x64_epi64(_mm256_packus_epi16(block.front & even, block.back & even), 0xD8);
}

MEMX_KERNEL inline Pair unzip(Block first, Block second) {
  return {{even_bytes(first), even_bytes(second)},
          {even_bytes(shift_right<8>(first)), even_bytes(shift_right<8>(second))}};
}

/// Compresses the first eight bytes, and returns the end of what it kept.
MEMX_KERNEL inline uint8_t* compress_eight(__m128i bytes, uint64_t mask, uint8_t* to) {
  _mm_storeu_si64(to, _mm_shuffle_epi8(bytes, _mm_loadu_si64(&kPositions[mask & 0xFF])));
  return to + std::popcount(mask & 0xFF);
}

MEMX_KERNEL inline uint8_t* compress(Half half, uint64_t mask, uint8_t* to) {
  const __m128i lower = _mm256_castsi256_si128(half);
  const __m128i upper = _mm256_extracti128_si256(half, 1);
  to = compress_eight(lower, mask, to);
  to = compress_eight(_mm_srli_si128(lower, 8), mask >> 8, to);
  to = compress_eight(upper, mask >> 16, to);
  return compress_eight(_mm_srli_si128(upper, 8), mask >> 24, to);
}

MEMX_KERNEL inline void compress(Block block, uint64_t mask, uint8_t* to) {
  compress(block.back, mask >> 32, compress(block.front, mask, to));
}

MEMX_KERNEL inline Half look_up(Half low, Half high, uint64_t escaped, Half first, Half second,
                                Half third, const uint8_t* escapes) {
  // An escape is -1 in `is_escape`, so these prefix sums within 16 bytes are its position,
  // inverted.
  const Half is_escape = low & high;
  Half sums = _mm256_add_epi8(is_escape, _mm256_slli_si256(is_escape, 1));
  sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 2));
  sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 4));
  sums = _mm256_add_epi8(sums, _mm256_slli_si256(sums, 8));
  const Half next = _mm256_loadu2_m128i(
      reinterpret_cast<const __m128i_u*>(escapes + std::popcount(escaped & 0xFFFF)),
      reinterpret_cast<const __m128i_u*>(escapes));
  return _mm256_blendv_epi8(_mm256_blendv_epi8(first, second, low),
                            _mm256_blendv_epi8(third, _mm256_shuffle_epi8(next, ~sums), low), high);
}

MEMX_KERNEL inline Block look_up(uint64_t low, uint64_t high, Block first, Block second,
                                 Block third, const uint8_t* escapes) {
  const Block lows = spread(low);
  const Block highs = spread(high);
  const uint64_t escaped = low & high;
  return {
      look_up(lows.front, highs.front, escaped, first.front, second.front, third.front, escapes),
      look_up(lows.back, highs.back, escaped >> 32, first.front, second.front, third.front,
              escapes + std::popcount(escaped & 0xFFFFFFFF))};
}

/// The rounding mode is in the instruction. It ignores flush-to-zero, and an input that
/// denormals-are-zero would change gives zero anyway.
MEMX_KERNEL inline __m128i to_fp16(__m128i values) {
  const Half widened = _mm256_slli_epi32(_mm256_cvtepu16_epi32(values), 16);
  return _mm256_cvtps_ph(_mm256_castsi256_ps(widened), _MM_FROUND_TO_NEAREST_INT);
}

MEMX_KERNEL inline Half to_fp16(Half half) {
  return _mm256_setr_m128i(to_fp16(_mm256_castsi256_si128(half)),
                           to_fp16(_mm256_extracti128_si256(half, 1)));
}

MEMX_KERNEL inline Block to_fp16(Block block) {
  return {to_fp16(block.front), to_fp16(block.back)};
}

}  // namespace
}  // namespace memx::codecs

#include "core/codec/kernel_loops.h"

constinit const memx::codecs::Kernels memx::codecs::kAvx2Kernels = kernels_named("avx2");
