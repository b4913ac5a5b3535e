// The operations of cursors.h and row_loops.h for NEON.
// The guard is for linters, which read every file on any machine.
#ifdef __aarch64__

#include <arm_neon.h>

#include "core/multiply/kernels.h"

// Every aarch64 CPU has NEON.
#define MEMX_KERNEL

namespace memx::multiply {
namespace {

using Words = uint32x4_t;
using Floats = float32x4_t;

/// The values are in their own order.
using Block = std::array<Words, 8>;
using Table = uint8x16_t;
using HighBytes = std::array<uint8x16_t, 4>;

constexpr size_t kLaneRows = 1;

inline Block load_block(const uint8_t* from) {
  Block block;
  for (size_t i = 0; i < block.size(); ++i) block[i] = Words(vld1q_u8(from + 16 * i));
  return block;
}

inline Table load_table(const codecs::PackedTable& table) { return vld1q_u8(table.data()); }

inline HighBytes look_up(const uint8_t* codes, Table table) {
  const uint8x16_t first = vld1q_u8(codes);
  const uint8x16_t second = vld1q_u8(codes + 16);
  const uint8x16_t lower = vdupq_n_u8(15);
  return {vqtbl1q_u8(table, first & lower), vqtbl1q_u8(table, second & lower),
          vqtbl1q_u8(table, vshrq_n_u8(first, 4)), vqtbl1q_u8(table, vshrq_n_u8(second, 4))};
}

inline void patch(HighBytes& high, size_t place, uint8_t byte) {
  const uint8x16_t places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (size_t i = 0; i < high.size(); ++i) {
    const uint8x16_t here = vceqq_u8(places, vdupq_n_u8(static_cast<uint8_t>(place - 16 * i)));
    high[i] = vbslq_u8(here, vdupq_n_u8(byte), high[i]);
  }
}

inline Block join(const uint8_t* low_bytes, const HighBytes& high) {
  Block block;
  for (size_t i = 0; i < high.size(); ++i) {
    const uint8x16_t low = vld1q_u8(low_bytes + 16 * i);
    block[2 * i] = Words(vzip1q_u8(low, high[i]));
    block[2 * i + 1] = Words(vzip2q_u8(low, high[i]));
  }
  return block;
}

inline Floats multiply_add(Floats a, Floats b, Floats sum) { return vfmaq_f32(sum, a, b); }

inline float fold(const std::array<Floats, 8>& sums) {
  const Floats four =
      ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
  return (four[0] + four[2]) + (four[1] + four[3]);
}

}  // namespace
}  // namespace memx::multiply

#include "core/multiply/row_loops.h"

constinit const memx::multiply::Kernels memx::multiply::kNeonKernels{
    "neon", {kLanesKernel, kReferenceKernel, kReferenceKernel}};

#endif
