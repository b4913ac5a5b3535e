// Cuts a page into planes and stores each by the smallest method that a recipe allows.
#pragma once

#include <optional>

#include "core/codec/general.h"
#include "core/codec/plane_format.h"
#include "core/codec/tiers.h"

namespace memx::codecs {

/// What may be tried on a plane, beyond storing it as a constant or raw.
struct Recipe {
  /// The top plane's bits to code in tiers; 0 for no tiers in any plane. Lower planes get tiers
  /// where they look pruned.
  uint8_t top_field = 0;
  bool tier_every_plane = false;
  bool bit_planes = false;
  /// Huffman coding of the top plane.
  bool entropy = false;
  /// zstd on every plane, at this level; at level 1 only where it looks promising.
  int zstd_level = 0;
};

/// One per thread.
class PlaneEncoder {
 public:
  PlaneEncoder(const Kernels& kernels, ZstdEncoder& zstd)
      : kernels_(kernels), zstd_(zstd), tiers_(kernels) {}

  /// Takes the page to encode, not empty. A partial last element is completed with zeros.
  void load(Octets plain, Shape shape);
  /// Takes the differences between the page's 16-bit values instead.
  void load_differences(Octets plain);

  /// Encodes what was loaded and returns the size, which may be a little over a page.
  size_t encode(const Recipe& recipe, Scratch& out);

 private:
  /// Writes at most the plane's own size, and advances `out`.
  Method encode_plane(Octets plane, bool top, const Recipe& recipe, uint8_t*& out);
  /// Returns the size written, or kNoFit if that would not be less than the plane's own.
  size_t pack(Octets plane, uint8_t varying, uint8_t field, bool bit_planes, uint8_t* out);

  const Kernels& kernels_;
  ZstdEncoder& zstd_;
  Shape shape_ = Shape::kOneByte;
  size_t count_ = 0;
  /// Where the page ends. Callers mostly work through memory in order.
  uintptr_t next_page_ = 0;
  /// The value before the first, if differences are loaded.
  std::optional<uint16_t> origin_;
  PlaneBuffer planes_;
  TierEncoder tiers_;
  Scratch spare_;
};

}  // namespace memx::codecs
