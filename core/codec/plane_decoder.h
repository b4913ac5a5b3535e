// Puts a page together from its planes.
#pragma once

#include "core/codec/codec.h"
#include "core/codec/general.h"
#include "core/codec/plane_format.h"

namespace memx::codecs {

/// Interleaves `count` bytes of each plane into `out`, and touches nothing beyond either.
void merge_planes(const Kernels& kernels, Shape shape, Planes planes, size_t count, uint8_t* out,
                  bool streaming);

/// One per thread.
class PlaneDecoder {
 public:
  PlaneDecoder(const Kernels& kernels, ZstdDecoder& zstd) : kernels_(kernels), zstd_(zstd) {}

  /// Returns the size written, at most a page, or kNoFit if the input is not valid.
  size_t decode(Codec codec, Octets encoded, uint8_t* out, bool streaming);

 private:
  /// The plane, either within the input or in `room`; null if the input is not valid.
  const uint8_t* decode_plane(Method method, Cursor& input, size_t count, uint8_t* room);
  bool unpack(Cursor& input, size_t count, uint8_t* room);

  const Kernels& kernels_;
  ZstdDecoder& zstd_;
  PlaneBuffer planes_;
  Scratch spare_;
};

}  // namespace memx::codecs
