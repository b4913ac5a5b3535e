// The operations of cursors.h and row_loops.h for AVX2.
#include <immintrin.h>

#include "core/multiply/kernels.h"

#define MEMX_KERNEL [[gnu::target("avx2,fma")]]

namespace memx::multiply {
namespace {

using Words = uint32_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));

/// Interleaving works within lanes of 16 bytes. So the first register has values 0 to 7 and 16 to
/// 23, the second has 8 to 15 and 24 to 31, and the other two have the same of the next 32.
using Block = std::array<Words, 4>;
using Table = __m256i;

struct HighBytes {
  __m256i front;
  __m256i back;
};

constexpr size_t kLaneRows = 1;

MEMX_KERNEL inline __m256i load(const uint8_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
}

MEMX_KERNEL inline Words load_lanes(const uint8_t* from) {
  const auto* lanes = reinterpret_cast<const __m128i_u*>(from);
  return Words(_mm256_loadu2_m128i(lanes + 2, lanes));
}

MEMX_KERNEL inline Block load_block(const uint8_t* from) {
  return {load_lanes(from), load_lanes(from + 16), load_lanes(from + 64), load_lanes(from + 80)};
}

MEMX_KERNEL inline Table load_table(const codecs::PackedTable& table) {
  return _mm256_broadcastsi128_si256(
      _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(table.data())));
}

MEMX_KERNEL inline HighBytes look_up(const uint8_t* codes, Table table) {
  const __m256i pairs = load(codes);
  const __m256i lower = _mm256_set1_epi8(15);
  return {_mm256_shuffle_epi8(table, pairs & lower),
          _mm256_shuffle_epi8(table, _mm256_srli_epi16(pairs, 4) & lower)};
}

MEMX_KERNEL inline void patch(HighBytes& high, size_t place, uint8_t byte) {
  static constexpr auto kMarks = [] {
    std::array<uint8_t, 2 * kBlock> marks{};
    marks[kBlock] = 0xFF;
    return marks;
  }();
  const uint8_t* marks = &kMarks[kBlock - place];
  const __m256i bytes = _mm256_set1_epi8(static_cast<char>(byte));
  high = {_mm256_blendv_epi8(high.front, bytes, load(marks)),
          _mm256_blendv_epi8(high.back, bytes, load(marks + 32))};
}

MEMX_KERNEL inline Block join(const uint8_t* low_bytes, HighBytes high) {
  const __m256i front = load(low_bytes);
  const __m256i back = load(low_bytes + 32);
  return {Words(_mm256_unpacklo_epi8(front, high.front)),
          Words(_mm256_unpackhi_epi8(front, high.front)),
          Words(_mm256_unpacklo_epi8(back, high.back)),
          Words(_mm256_unpackhi_epi8(back, high.back))};
}

MEMX_KERNEL inline Floats multiply_add(Floats a, Floats b, Floats sum) {
  return _mm256_fmadd_ps(a, b, sum);
}

MEMX_KERNEL inline __m128 add_lanes(Floats sums) {
  return _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1);
}

MEMX_KERNEL inline float fold(const std::array<Floats, 4>& sums) {
  const __m128 four = add_lanes(sums[0] + sums[2]) + add_lanes(sums[1] + sums[3]);
  const __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

}  // namespace
}  // namespace memx::multiply

#include "core/multiply/row_loops.h"

constinit const memx::multiply::Kernels memx::multiply::kAvx2Kernels{
    "avx2", {kLanesKernel, kReferenceKernel, kReferenceKernel}};
