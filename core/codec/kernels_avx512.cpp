// The block operations of kernels_portable.cpp for AVX-512 with VBMI2.
// GCC 12 mistakes the deliberately undefined vectors in its own header for bugs.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "core/codec/kernels.h"

#define MEMX_KERNEL [[gnu::target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,popcnt")]]

namespace memx::codecs {
namespace {

using Block = __m512i;

struct Pair {
  Block first;
  Block second;
};

MEMX_KERNEL inline Block load(const uint8_t* from) { return _mm512_loadu_si512(from); }
MEMX_KERNEL inline void store(uint8_t* to, Block block) { _mm512_storeu_si512(to, block); }
MEMX_KERNEL inline void stream(uint8_t* to, Block block) {
  _mm512_stream_si512(reinterpret_cast<Block*>(to), block);
}

MEMX_KERNEL inline Block splat(uint8_t value) { return _mm512_set1_epi8(static_cast<char>(value)); }
MEMX_KERNEL inline Block both(Block a, Block b) { return a & b; }

MEMX_KERNEL inline Block pick_bits(Block mask, Block if_set, Block if_clear) {
  return _mm512_ternarylogic_epi32(mask, if_set, if_clear, 0xCA);
}

template <int kBits>
MEMX_KERNEL inline Block shift_left(Block block) {
  return _mm512_slli_epi16(block, kBits);
}

template <int kBits>
MEMX_KERNEL inline Block shift_right(Block block) {
  return _mm512_srli_epi16(block, kBits);
}

MEMX_KERNEL inline uint64_t equal(Block a, Block b) { return _mm512_cmpeq_epi8_mask(a, b); }

MEMX_KERNEL inline Block invert_where(uint64_t mask, Block block, Block bits) {
  return _mm512_mask_mov_epi8(block, mask, block ^ bits);
}

MEMX_KERNEL inline Block pick_where_equal(Block a, Block b, Block if_equal, Block otherwise) {
  return _mm512_mask_mov_epi8(otherwise, equal(a, b), if_equal);
}

MEMX_KERNEL inline Block load_nibbles(const uint8_t* from) {
  const __m256i pairs = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
  return _mm512_inserti64x4(_mm512_castsi256_si512(pairs), _mm256_srli_epi16(pairs, 4), 1) &
         splat(15);
}

MEMX_KERNEL inline void store_nibbles(uint8_t* to, Block block) {
  const __m256i upper = _mm256_slli_epi16(_mm512_extracti64x4_epi64(block, 1), 4);
  _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(to), _mm512_castsi512_si256(block) | upper);
}

MEMX_KERNEL inline Block translate(Block codes, const PackedTable& table) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(table.data()));
  return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(entries), codes);
}

/// For each byte of a Pair, its place in two source blocks.
using Order = std::array<uint8_t, 2 * kBlock>;

constexpr Order order_of(size_t (*source)(size_t)) {
  Order order{};
  for (size_t i = 0; i < order.size(); ++i) order[i] = static_cast<uint8_t>(source(i));
  return order;
}

constexpr Order kZipped = order_of([](size_t i) { return i / 2 + i % 2 * kBlock; });
constexpr Order kUnzipped = order_of([](size_t i) { return i % kBlock * 2 + i / kBlock; });

MEMX_KERNEL inline Pair reorder(Block a, Block b, const Order& order) {
  return {_mm512_permutex2var_epi8(a, load(order.data()), b),
          _mm512_permutex2var_epi8(a, load(order.data() + kBlock), b)};
}

MEMX_KERNEL inline Pair zip(Block even, Block odd) { return reorder(even, odd, kZipped); }
MEMX_KERNEL inline Pair unzip(Block first, Block second) {
  return reorder(first, second, kUnzipped);
}

MEMX_KERNEL inline void compress(Block block, uint64_t mask, uint8_t* to) {
  // Compressing straight to memory is microcoded on Zen 4, and the zeroing form waits for the
  // register's old value there.
  store(to, _mm512_mask_compress_epi8(block, mask, block));
}

MEMX_KERNEL inline Block look_up(uint64_t low, uint64_t high, Block first, Block second,
                                 Block third, const uint8_t* escapes) {
  const Block symbols =
      _mm512_mask_blend_epi8(high, _mm512_mask_blend_epi8(low, first, second), third);
  return _mm512_mask_expand_epi8(symbols, low & high, load(escapes));
}

/// The rounding mode is in the instruction. It ignores flush-to-zero, and an input that
/// denormals-are-zero would change gives zero anyway.
MEMX_KERNEL inline __m256i half_to_fp16(__m256i values) {
  const Block widened = _mm512_slli_epi32(_mm512_cvtepu16_epi32(values), 16);
  return _mm512_maskz_cvtps_ph(0xFFFF, _mm512_castsi512_ps(widened), _MM_FROUND_TO_NEAREST_INT);
}

MEMX_KERNEL inline Block to_fp16(Block block) {
  return _mm512_inserti64x4(_mm512_castsi256_si512(half_to_fp16(_mm512_castsi512_si256(block))),
                            half_to_fp16(_mm512_extracti64x4_epi64(block, 1)), 1);
}

}  // namespace
}  // namespace memx::codecs

#include "core/codec/kernel_loops.h"

constinit const memx::codecs::Kernels memx::codecs::kAvx512Kernels = kernels_named("avx512");
