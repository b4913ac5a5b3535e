// The beginning and the end of a region.
#pragma once

#include "core/sys/mapping_limits.h"
#include "uffd/serve/eraser.h"
#include "uffd/serve/strategy.h"
#include "uffd/transfer/deliveries.h"

namespace memx {

class Mapper {
 public:
  Mapper(unsigned cores, FrameTable& table, FaultBackend& backend, Readers& readers,
         Accounts& accounts, Deliveries& deliveries, Recycler& recycler, Alarm& alarm,
         Eraser& eraser, Lender& lender, Sharer& sharer, const Clock& clock)
      : cores_(cores),
        table_(table),
        backend_(backend),
        readers_(readers),
        accounts_(accounts),
        deliveries_(deliveries),
        recycler_(recycler),
        alarm_(alarm),
        eraser_(eraser),
        lender_(lender),
        sharer_(sharer),
        clock_(clock) {}

  /// What the settings leave for regions, once slots, buffers and malloc have what they need.
  std::optional<sys::MappingLimit> address_limit() const;
  /// Addresses for a region, which are not served yet.
  Result<sys::Mapping> reserve(uint64_t page_count) const;
  /// `image` may be null.
  Result<std::shared_ptr<Region>> open(RegionStrategy& strategy, sys::Mapping mapping,
                                       std::unique_ptr<Image> image, bool writable) MEMX_UNLOCKED;
  void close(Region& region) MEMX_UNLOCKED;

 private:
  const unsigned cores_;
  FrameTable& table_;
  FaultBackend& backend_;
  Readers& readers_;
  Accounts& accounts_;
  Deliveries& deliveries_;
  Recycler& recycler_;
  Alarm& alarm_;
  Eraser& eraser_;
  Lender& lender_;
  Sharer& sharer_;
  const Clock& clock_;
};

}  // namespace memx
