// What a capsule's bytes are spent on, going by its index.
#pragma once

#include "capsule/capsule.h"

namespace memx::tool {

/// Plain data.
struct Portion {
  /// Tensors of a dtype, or pages of a codec.
  uint64_t count = 0;
  uint64_t plain = 0;
  uint64_t stored = 0;
};

/// `stored` has each tensor's stored bytes, or is empty.
std::map<std::string, Portion> portions_by_dtype(const std::vector<Tensor>& tensors,
                                                 std::span<const uint64_t> stored);

/// Of the image. Tensors that share a page share its stored bytes by their sizes, and a page that
/// repeats an earlier one stores nothing. Plain data.
struct Breakdown {
  static Result<Breakdown> of(const Capsule& capsule);

  /// By position in Capsule::tensors().
  std::vector<uint64_t> stored_by_tensor;
  std::map<std::string, Portion> dtypes;
  /// By codec_name(), with repeated pages under "duplicate".
  std::map<std::string, Portion> codecs;
};

}  // namespace memx::tool
