// Reports on where a region's pages are. Space says what each call promises.
#pragma once

#include "uffd/table/census.h"
#include "uffd/table/frame_table.h"

namespace memx {

class Inspector {
 public:
  Inspector(PagerMutex& mutex, const Pool& pool) : mutex_(mutex), pool_(pool) {}

  StoredSummary summarize(const Region& region, PageRange pages) const MEMX_UNLOCKED;
  Census census(const Region& region, PageRange pages) const MEMX_UNLOCKED;

 private:
  PagerMutex& mutex_;
  const Pool& pool_;
};

}  // namespace memx
