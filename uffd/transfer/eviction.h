// Taking pages out of memory without losing a write.
#pragma once

#include "uffd/table/frame.h"
#include "uffd/table/lock.h"

namespace memx {

struct Machinery;

struct Eviction {
  /// Present and not held; all of a parked frame.
  PageMask pages;
  /// Pages that would be stored raw stay, and become stubborn.
  bool only_if_smaller = false;
  /// Unchanged pages of a model go to the pool as well.
  bool cache_unchanged = false;
  /// Pages are encoded even if a good copy exists.
  bool encode_again = false;
  uint8_t effort = 0;
};

/// Claims the frame, which must be free. Pages that a device is using stay. Returns the number of
/// pages encoded.
size_t evict(Machinery& machinery, Lock& lock, Frame& frame, const Eviction& order);

}  // namespace memx
