// The operations of cursors.h and row_loops.h for AVX-512 with VBMI. The file that includes this
// has defined MEMX_KERNEL.
#pragma once

// GCC 12 mistakes the deliberately undefined vectors in its own header for bugs.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "core/multiply/kernels.h"

namespace memx::multiply {
namespace {

using Words = uint32_t __attribute__((vector_size(64)));
using Floats = float __attribute__((vector_size(64)));

/// The values are in their own order.
using Block = std::array<Words, 2>;
/// Four times over, so that the bits above a code do not matter.
using Table = __m512i;
using HighBytes = __m512i;

constexpr size_t kLaneRows = 2;

MEMX_KERNEL inline Block load_block(const uint8_t* from) {
  return {Words(_mm512_loadu_si512(from)), Words(_mm512_loadu_si512(from + 64))};
}

MEMX_KERNEL inline Table load_table(const codecs::PackedTable& table) {
  return _mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(table.data())));
}

MEMX_KERNEL inline HighBytes look_up(const uint8_t* codes, Table table) {
  const __m512i twice =
      _mm512_broadcast_i64x4(_mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(codes)));
  return _mm512_permutexvar_epi8(_mm512_mask_srli_epi64(twice, 0xF0, twice, 4), table);
}

MEMX_KERNEL inline void patch(HighBytes& high, size_t place, uint8_t byte) {
  high = _mm512_mask_set1_epi8(high, uint64_t{1} << place, static_cast<char>(byte));
}

MEMX_KERNEL inline Block join(const uint8_t* low_bytes, HighBytes high) {
  static constexpr auto kSources = [] {
    std::array<uint8_t, 2 * kBlock> sources{};
    for (size_t i = 0; i < sources.size(); ++i) {
      sources[i] = static_cast<uint8_t>(i / 2 + i % 2 * kBlock);
    }
    return sources;
  }();
  const __m512i low = _mm512_loadu_si512(low_bytes);
  return {Words(_mm512_permutex2var_epi8(low, _mm512_loadu_si512(&kSources[0]), high)),
          Words(_mm512_permutex2var_epi8(low, _mm512_loadu_si512(&kSources[kBlock]), high))};
}

MEMX_KERNEL inline Floats multiply_add(Floats a, Floats b, Floats sum) {
  return _mm512_fmadd_ps(a, b, sum);
}

MEMX_KERNEL inline __m128 fold_to_four(Floats sums) {
  const __m256 eight =
      _mm512_castps512_ps256(sums) + __m256(_mm512_extractf64x4_pd(__m512d(sums), 1));
  return _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
}

MEMX_KERNEL inline float fold(const std::array<Floats, 2>& sums) {
  const __m128 four = fold_to_four(sums[0] + sums[1]);
  const __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

}  // namespace
}  // namespace memx::multiply
