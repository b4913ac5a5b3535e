// Reading a region without making its pages resident. Space says what each call promises.
#pragma once

#include "uffd/page_lease.h"
#include "uffd/reclaim/reclaimer.h"

namespace memx {

class Lessor {
 public:
  Lessor(PagerMutex& mutex, const Budget& budget, ReadBuffers& buffers, Pool& pool,
         const Spill& spill, Disk& disk, Allotment& allotment, Reclaimer& reclaimer)
      : mutex_(mutex),
        budget_(budget),
        buffers_(buffers),
        pool_(pool),
        spill_(spill),
        disk_(disk),
        allotment_(allotment),
        reclaimer_(reclaimer) {}

  Result<PageLease> lease(Region& region, PageRange wanted) MEMX_UNLOCKED;
  Status read(Region& region, uint64_t offset, MutableBytes out) MEMX_UNLOCKED;

 private:
  Result<PageLease> prepare(Region& region, PageRange wanted) MEMX_UNLOCKED;
  Status fill_buffer(PageLease& lease) MEMX_UNLOCKED;

  PagerMutex& mutex_;
  const Budget& budget_;
  ReadBuffers& buffers_;
  Pool& pool_;
  const Spill& spill_;
  Disk& disk_;
  Allotment& allotment_;
  Reclaimer& reclaimer_;
};

}  // namespace memx
