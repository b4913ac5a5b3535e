// Names such as model-00002-of-00005.gguf.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace memx {

/// Plain data.
struct PartName {
  /// None unless the last part of `path` has that form.
  static std::optional<PartName> parse(std::string_view path);

  /// The path of another part of the same model.
  std::string with_number(uint64_t other) const;

  std::string before;
  /// From "-of-" on.
  std::string after;
  size_t digits = 0;
  uint64_t number = 0;
  uint64_t count = 0;
};

}  // namespace memx
