#pragma once

#include <span>

#include "core/watch/figures.h"

namespace memx::watch {

/// Both lists go by Node: the kernel's number for it, and the pool's bytes there. Nodes past the
/// first kMostNodes are left out.
inline void set_placements(Totals& totals, std::span<const uint64_t> kernel_ids,
                           std::span<const uint64_t> bytes) {
  const size_t count = std::min({kernel_ids.size(), bytes.size(), kMostNodes});
  for (size_t node = 0; node < count; ++node) {
    totals.placements[node] = {kernel_ids[node], bytes[node]};
  }
  totals.placement_count = static_cast<uint32_t>(count);
}

}  // namespace memx::watch
