// The beginning and the end of a region.
#pragma once

#include "uffd/serve/eraser.h"
#include "uffd/serve/strategy.h"

namespace memx {

class Mapper {
 public:
  Mapper(FrameTable& table, FaultBackend& backend, Readers& readers, Accounts& accounts,
         Recycler& recycler, Alarm& alarm, Eraser& eraser, const Clock& clock)
      : table_(table),
        backend_(backend),
        readers_(readers),
        accounts_(accounts),
        recycler_(recycler),
        alarm_(alarm),
        eraser_(eraser),
        clock_(clock) {}

  /// Addresses for a region, which are not served yet.
  static Result<sys::Mapping> reserve(uint64_t page_count);
  /// `image` may be null.
  Result<std::shared_ptr<Region>> open(RegionStrategy& strategy, sys::Mapping mapping,
                                       std::unique_ptr<Image> image, bool writable) MEMX_UNLOCKED;
  void close(Region& region) MEMX_UNLOCKED;

 private:
  FrameTable& table_;
  FaultBackend& backend_;
  Readers& readers_;
  Accounts& accounts_;
  Recycler& recycler_;
  Alarm& alarm_;
  Eraser& eraser_;
  const Clock& clock_;
};

}  // namespace memx
