// A tensor in host memory that a feed brings to a device.
#pragma once

#include <cstring>
#include <numeric>
#include <vector>

#include "uffd/space.h"

namespace memx::gpu {

/// Numbers of a tensor's slices, in ascending order.
using Slices = std::vector<uint32_t>;

struct HostTensor {
  /// Copies its plain bytes from `offset` on, without making them resident.
  Status read(uint64_t offset, MutableBytes out) const {
    if (space != nullptr) return space->read(data - space->data() + offset, out);
    std::memcpy(out.data(), data + offset, out.size());
    return {};
  }

  Slices all_slices() const {
    Slices all(slices);
    std::iota(all.begin(), all.end(), 0U);
    return all;
  }

  const std::byte* data = nullptr;
  uint64_t size = 0;
  Element element = Element::kBytes;
  /// The space that `data` lies in, whose pages are then taken as they are stored. It outlives the
  /// feed. Null for memory that is simply read.
  const Space* space = nullptr;
  /// It is this many equal parts, such as experts, which can be sent one by one. Divides `size`.
  uint32_t slices = 1;
};

}  // namespace memx::gpu
