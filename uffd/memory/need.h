#pragma once

#include <optional>

#include "uffd/memory/governor.h"

namespace memx {

/// Memory that is about to be taken.
struct Need {
  uint64_t resident_bytes = 0;
  /// Those bytes are a whole frame, which a spare one of this node can provide.
  std::optional<Node> frame_on = {};
  size_t buffer_size = 0;
  Want want = Want::kGrowth;
};

}  // namespace memx
