// Merges a page's planes, which are in shared memory, into its plain bytes on the device.
#pragma once

#include "gpu/decode/shared_page.h"

namespace memx::gpu::decode {

/// Every lane of the block has its own, and all make the same calls.
template <class Block>
class PageWriter {
 public:
  MEMX_DEVICE PageWriter(Block& block, const Shared& shared) : block_(block), shared_(shared) {}

  /// Neighbouring lanes write neighbouring quads, so a warp's store is 512 bytes in a row.
  MEMX_DEVICE void store(const Planes& planes, Quad* out, uint32_t out_size) {
    block_.each([&](uint32_t lane) {
      for (uint32_t at = lane * kAlignment; at < kPageBytes; at += kLanes * kAlignment) {
        Quad quad = at < planes.size ? merge(planes, at) : Quad{};
        if (at < planes.size && planes.size - at < kAlignment) {
          const uint32_t kept = planes.size - at;
          MEMX_UNROLL
          for (uint32_t i = 0; i < 4; ++i) {
            if (i >= kept / 4) quad.word[i] &= i == kept / 4 ? (1U << kept % 4 * 8) - 1 : 0;
          }
        }
        if (at + kAlignment <= out_size) {
          out[at / kAlignment] = quad;
        } else if (at < out_size) {
          uint8_t* bytes = reinterpret_cast<uint8_t*>(out) + at;
          MEMX_UNROLL
          for (uint32_t i = 0; i < kAlignment - 1; ++i) {
            if (at + i < out_size) bytes[i] = static_cast<uint8_t>(quad.word[i / 4] >> i % 4 * 8);
          }
        }
      }
    });
  }

 private:
  MEMX_DEVICE uint32_t word_at(uint32_t at) const { return shared_word<Block>(shared_, at); }

  /// From four signs with mantissas and four exponents to the two upper bytes of four floats.
  MEMX_DEVICE static void restore_exponents(uint32_t& lower, uint32_t& upper) {
    constexpr uint32_t kTops = 0x80808080;
    const uint32_t signs = lower & kTops;
    lower = (lower & ~kTops) | (upper << 7 & kTops);
    upper = (upper >> 1 & ~kTops) | signs;
  }

  /// The 16 bytes of the page from `at` on.
  MEMX_DEVICE Quad merge(const Planes& planes, uint32_t at) const {
    constexpr uint32_t kFirstBytes = 0x5140, kLastBytes = 0x7362;
    constexpr uint32_t kFirstHalves = 0x5410, kLastHalves = 0x7632;
    Quad quad;
    if (planes.shape == kOneByte) {
      MEMX_UNROLL
      for (uint32_t i = 0; i < 4; ++i) quad.word[i] = word_at(planes.at[0] + at + 4 * i);
    } else if (width_of(planes.shape) == 2) {
      MEMX_UNROLL
      for (uint32_t i = 0; i < 2; ++i) {
        uint32_t lower = word_at(planes.at[0] + at / 2 + 4 * i);
        uint32_t upper = word_at(planes.at[1] + at / 2 + 4 * i);
        if (planes.shape == kBf16) restore_exponents(lower, upper);
        quad.word[2 * i] = Block::pick_bytes(lower, upper, kFirstBytes);
        quad.word[2 * i + 1] = Block::pick_bytes(lower, upper, kLastBytes);
      }
    } else {
      uint32_t bytes[4];
      MEMX_UNROLL
      for (uint32_t i = 0; i < 4; ++i) bytes[i] = word_at(planes.at[i] + at / 4);
      if (planes.shape == kFp32) restore_exponents(bytes[2], bytes[3]);
      MEMX_UNROLL
      for (uint32_t i = 0; i < 2; ++i) {
        const uint32_t lower = Block::pick_bytes(bytes[0], bytes[1], i ? kLastBytes : kFirstBytes);
        const uint32_t upper = Block::pick_bytes(bytes[2], bytes[3], i ? kLastBytes : kFirstBytes);
        quad.word[2 * i] = Block::pick_bytes(lower, upper, kFirstHalves);
        quad.word[2 * i + 1] = Block::pick_bytes(lower, upper, kLastHalves);
      }
    }
    return quad;
  }

  Block& block_;
  const Shared& shared_;
};

}  // namespace memx::gpu::decode
