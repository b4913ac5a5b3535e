// The allocations of a heap. Space says what each call promises.
#pragma once

#include "uffd/reclaim/reclaimer.h"
#include "uffd/serve/eraser.h"

namespace memx {

class Allocations {
 public:
  Allocations(const Numa& numa, const Budget& budget, Pool& pool, Accounts& accounts,
              Recycler& recycler, MapRelief& map_relief, Reclaimer& reclaimer, Alarm& alarm,
              Eraser& eraser)
      : numa_(numa),
        budget_(budget),
        pool_(pool),
        accounts_(accounts),
        recycler_(recycler),
        map_relief_(map_relief),
        reclaimer_(reclaimer),
        alarm_(alarm),
        eraser_(eraser) {}

  /// May throw std::bad_alloc, with nothing changed.
  void allocate(Region& region, PageRange pages, Hint hint) MEMX_LOCKED;
  void free(Lock& lock, Region& region, PageRange pages) MEMX_LOCKED;
  Status zero(Lock& lock, Region& region, PageRange pages) MEMX_LOCKED;
  Status adopt(Lock& lock, Region& region, uint64_t page, EncodedPage encoded,
               bool counts_as_compression) MEMX_LOCKED;

 private:
  const Numa& numa_;
  const Budget& budget_;
  Pool& pool_;
  Accounts& accounts_;
  Recycler& recycler_;
  MapRelief& map_relief_;
  Reclaimer& reclaimer_;
  Alarm& alarm_;
  Eraser& eraser_;
};

}  // namespace memx
