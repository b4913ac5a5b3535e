#pragma once

#include <cstdint>

#include "uffd/table/lock.h"

namespace memx {

/// PagerStats says what these mean. They start again in a forked child.
struct PagerCounters {
  uint64_t faults MEMX_GUARDED = 0;
  uint64_t read_ahead_frames MEMX_GUARDED = 0;
  uint64_t read_ahead_hits MEMX_GUARDED = 0;
  uint64_t evicted_bytes MEMX_GUARDED = 0;
  uint64_t overdrafts MEMX_GUARDED = 0;
};

}  // namespace memx
