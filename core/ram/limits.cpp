#include "core/ram/limits.h"

#include <algorithm>
#include <limits>

#include "core/units.h"

namespace memx {

RamLimits RamLimits::choose(std::optional<uint64_t> cache_bytes,
                            std::optional<uint64_t> pressure_bytes, uint64_t usable,
                            uint64_t physical) {
  const uint64_t cache = cache_bytes.value_or(std::min<uint64_t>(2 * kGiB, usable / 20));
  uint64_t margin = std::max<uint64_t>(4 * kGiB, usable / 10);
  // A small container never has 4 GiB to spare, and would never reuse a block.
  if (usable < physical) margin = std::min(margin, usable / 4);
  const uint64_t sum = margin + std::min(cache, std::numeric_limits<uint64_t>::max() - margin);
  return {cache, pressure_bytes.value_or(sum)};
}

}  // namespace memx
