// A page in the shared memory of the block of lanes that decodes it.
//
// nvcc compiles this for the card, and the tests compile it for the CPU. `Block` is all that
// differs:
//   PerLane<T>    a value in each lane, indexed by the lane
//   each(f)       f(lane) in every lane; it writes nothing that another lane reads
//   step(f)       the same, then a barrier; what it writes is for the lanes of later steps
//   ballot(f)     in each lane, the mask of the lanes of its warp for which f(lane) holds
//   count_ones, shift_pair, pick_bytes    CUDA's __popc, __funnelshift_r and __byte_perm
// Code outside these calls runs in all lanes with the same values, so they branch together.
#pragma once

#include "gpu/decode/job.h"

#ifdef __CUDACC__
#define MEMX_DEVICE __device__ __forceinline__
#define MEMX_UNROLL _Pragma("unroll")
#else
#define MEMX_DEVICE inline
#define MEMX_UNROLL
#endif

namespace memx::gpu::decode {

inline constexpr uint32_t kWarp = 32;

/// The widest load and store.
struct alignas(kAlignment) Quad {
  uint32_t word[4];
};

/// Places in Shared::quads. An unaligned load reaches a word past the bytes that it is for.
inline constexpr uint32_t kPlanesStart = kPageBytes + kAlignment;
inline constexpr uint32_t kPlanesEnd = kPlanesStart + kPageBytes + kAlignment;

/// A block's shared memory, which starts as junk.
struct Shared {
  /// For four 2-bit codes, the argument of pick_bytes() that gives their values.
  uint16_t selectors[256];
  uint32_t warp_sums[kLanes / kWarp];
  /// The encoded page, then those of its planes that had to be unpacked.
  Quad quads[kPlanesEnd / kAlignment];
};

/// At any alignment.
template <class Block>
MEMX_DEVICE uint32_t shared_word(const Shared& shared, uint32_t at) {
  const uint32_t* words = reinterpret_cast<const uint32_t*>(shared.quads) + at / 4;
  return Block::shift_pair(words[0], words[1], at % 4 * 8);
}

/// The shapes of elements.
enum : uint32_t { kOneByte, kTwoBytes, kFourBytes, kBf16, kFp32 };

MEMX_DEVICE uint32_t width_of(uint32_t shape) {
  if (shape == kOneByte) return 1;
  return shape == kTwoBytes || shape == kBf16 ? 2 : 4;
}

struct Planes {
  uint32_t shape;
  /// Of the decoded page, in bytes.
  uint32_t size;
  /// Where each plane lies in shared memory, lowest first.
  uint32_t at[4];
};

}  // namespace memx::gpu::decode
