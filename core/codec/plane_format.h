// The layout shared by the codecs that cut a page into planes. docs/codecs.md describes it.
#pragma once

#include "core/codec/kernels.h"

namespace memx::codecs {

enum class Method : uint8_t {
  kConstant = 0,
  kRaw = 1,
  /// A mask, tiers for the bits outside it, then a bit plane for each bit inside it.
  kPacked = 2,
  kZstd = 3,
};

struct PlanesHeader {
  /// Elements, and so bytes in each plane.
  uint16_t count;
  Shape shape;
  /// Two bits for each plane's Method, plane 0 lowest.
  uint8_t methods;
};
static_assert(sizeof(PlanesHeader) == 4);

/// Added to differences, so that small ones of either sign leave the upper byte zero.
inline constexpr uint16_t kDeltaBias = 128;

/// Room for a page's planes, each padded. Not thread-safe.
class PlaneBuffer {
 public:
  static constexpr size_t stride(Shape shape) { return kPageSize / width_of(shape) + kBlock; }

  uint8_t* plane(Shape shape, size_t index) { return &bytes_[index * stride(shape)]; }

 private:
  alignas(kBlock) std::array<uint8_t, kPageSize + kMaxWidth * kBlock> bytes_;
};

}  // namespace memx::codecs
