// The calls that take a region's pages out of memory. Space says what each promises.
#pragma once

#include "uffd/serve/fetch.h"

namespace memx {

class Compressor {
 public:
  Compressor(const Pool& pool, FrameMoves& moves, Deliveries& deliveries, Recycler& recycler,
             MapRelief& map_relief, Fetcher& fetcher)
      : pool_(pool),
        moves_(moves),
        deliveries_(deliveries),
        recycler_(recycler),
        map_relief_(map_relief),
        fetcher_(fetcher) {}

  void compress(Lock& lock, Region& region, PageRange pages, uint8_t effort) MEMX_LOCKED;
  Result<uint64_t> recompress(Lock& lock, const std::shared_ptr<Region>& region, PageRange pages,
                              uint8_t effort) MEMX_LOCKED;
  /// `keep_copies` leaves a model's unchanged pages in the pool.
  void sleep(Lock& lock, Region& region, PageRange pages, bool keep_copies) MEMX_LOCKED;

 private:
  const Pool& pool_;
  FrameMoves& moves_;
  Deliveries& deliveries_;
  Recycler& recycler_;
  MapRelief& map_relief_;
  Fetcher& fetcher_;
};

}  // namespace memx
