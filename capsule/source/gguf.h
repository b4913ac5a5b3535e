// The header of a GGUF file, versions 2 and 3.
#pragma once

#include "capsule/image.h"
#include "capsule/source/contents.h"

namespace memx {

inline constexpr uint64_t kDefaultGgufAlignment = 32;

/// The keys that say how a model is stored. Plain data.
struct GgufKeys {
  std::optional<uint64_t> alignment;
  /// For one part of a split model: which, from 0, of how many, and the tensors in all of them.
  uint64_t part = 0;
  uint64_t parts = 0;
  std::optional<uint64_t> tensors_in_all_parts;
};

/// Each of these gives EINVAL for an inconsistent or unsupported file, and EIO for a truncated one.
Result<GgufKeys> read_gguf_keys(const Contents& file);

/// The tensors as read_safetensors() gives them, so with the outermost extent first.
/// `first_alignment` is that of a split model's first part. A later part that states none has it
/// too if it accounts for the part's size exactly.
Result<std::vector<Tensor>> read_gguf(const Contents& file,
                                      uint64_t first_alignment = kDefaultGgufAlignment);

/// Its keys and values as a JSON object. Numbers that are not finite become null.
Result<std::string> read_gguf_metadata(const Contents& file);

}  // namespace memx
