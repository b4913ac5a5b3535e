// A tensor in host memory that a feed brings to a device.
#pragma once

#include <cstring>

#include "uffd/space.h"

namespace memx::gpu {

struct HostTensor {
  /// Copies its plain bytes from `offset` on, without making them resident.
  Status read(uint64_t offset, MutableBytes out) const {
    if (space != nullptr) return space->read(data - space->data() + offset, out);
    std::memcpy(out.data(), data + offset, out.size());
    return {};
  }

  const std::byte* data = nullptr;
  uint64_t size = 0;
  Element element = Element::kBytes;
  /// The space that `data` lies in, whose pages are then taken as they are stored. It outlives the
  /// feed. Null for memory that is simply read.
  const Space* space = nullptr;
};

}  // namespace memx::gpu
