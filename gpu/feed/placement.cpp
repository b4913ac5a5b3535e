#include "gpu/feed/placement.h"

#include <algorithm>
#include <numeric>

namespace memx::gpu {
namespace {

uint64_t reversed_bits(uint64_t number) {
  uint64_t reversed = 0;
  for (int bit = 63; number != 0; --bit, number >>= 1) reversed |= (number & 1) << bit;
  return reversed;
}

}  // namespace

std::vector<size_t> spread_order(std::span<const uint64_t> sizes, uint64_t strip_bytes) {
  std::vector<uint64_t> ranks;
  uint64_t strip = 0;
  uint64_t filled = 0;
  for (const uint64_t size : sizes) {
    ranks.push_back(reversed_bits(strip));
    filled += size;
    if (filled < strip_bytes) continue;
    ++strip;
    filled = 0;
  }
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::sort(order, {}, [&](size_t tensor) { return std::pair(ranks[tensor], tensor); });
  return order;
}

}  // namespace memx::gpu
