// What a model's files may claim. Each is far above any real model; docs/models.md lists them.
#pragma once

#include "core/units.h"

namespace memx::limits {

/// Of a safetensors header or an index. The safetensors library has the same limit.
inline constexpr uint64_t kJsonSize = 100'000'000;
inline constexpr uint64_t kGgufHeaderSize = 256 * kMiB;
inline constexpr size_t kNesting = 128;
inline constexpr size_t kTensors = 2'000'000;
inline constexpr size_t kRank = 1024;
/// Of a tensor's name or a GGUF key.
inline constexpr size_t kNameSize = 64 * kKiB;
inline constexpr size_t kFiles = 100'000;
inline constexpr size_t kFolderDepth = 32;

}  // namespace memx::limits
