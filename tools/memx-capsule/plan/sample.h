// A capsule's size, estimated from a few seconds of encoding.
#pragma once

#include "capsule/capsule.h"
#include "capsule/packing.h"
#include "capsule/progress.h"
#include "capsule/source/source.h"

namespace memx::tool {

struct Sample {
  /// Of the whole capsule.
  uint64_t capsule_size = 0;
  /// The plain bytes that were encoded.
  uint64_t sampled = 0;
  /// The image pages among them, in a file without a name.
  std::unique_ptr<Capsule> pages;
  std::string folder;
};

/// Encodes up to 128 MiB from all over the source, or what three seconds allow. The pages go to the
/// first of `folders` that takes them.
Result<Sample> take_sample(const Source& source, EncodingWishes wishes,
                           const std::vector<std::string>& folders, const Progress& progress);

}  // namespace memx::tool
