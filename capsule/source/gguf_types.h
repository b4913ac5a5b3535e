// The types of GGUF's tensors.
#pragma once

#include <cstdint>
#include <string_view>

namespace memx {

/// A row is stored as whole blocks. Plain data.
struct GgufType {
  /// Null for a number that this version does not know.
  static const GgufType* find(uint32_t number);

  uint32_t number;
  /// As safetensors spells it, if it has the type.
  std::string_view name;
  uint64_t block_elements;
  uint64_t block_bytes;
};

}  // namespace memx
