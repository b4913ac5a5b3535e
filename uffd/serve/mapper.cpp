#include "uffd/serve/mapper.h"

namespace memx {

Result<sys::Mapping> Mapper::reserve(uint64_t page_count) {
  constexpr uint64_t kMostPages = uint64_t{AccessOrder::kNoFrame - 1} * kPagesPerFrame;
  const uint64_t size =
      round_up(std::clamp<uint64_t>(page_count, 1, kMostPages) * kPageSize, kFrameSize);
  return sys::Mapping::create(size, kFrameSize, sys::Mapping::Access::kNone);
}

Result<std::shared_ptr<Region>> Mapper::open(RegionStrategy& strategy, sys::Mapping mapping,
                                             std::unique_ptr<Image> image, bool writable) {
  MEMX_TRY(backend_.serve(mapping.bytes(), writable));
  const MapCount* mappings = backend_.mappings();
  const uint64_t most_runs = mappings != nullptr ? 1 + mappings->limit() / 8 : UINT64_MAX;

  const Lock lock(table_.mutex());
  auto region = std::make_shared<Region>(table_.new_region_number(), strategy, std::move(mapping),
                                         std::move(image), writable, most_runs);
  table_.add(region);
  strategy.opened(*region);
  accounts_.recharge(*region);
  alarm_.wake_by(clock_.now() + std::chrono::seconds(1));
  return region;
}

void Mapper::close(Region& region) {
  Lock lock(table_.mutex());
  region.closed = true;
  eraser_.erase(lock, region, region.all_pages());
  while (region.claims > 0) lock.wait();
  readers_.forget(region);
  RegionStrategy::of(region).closed(region);
  accounts_.refund(region);
  table_.remove(region);
  {
    const Unlocked unlocked(lock);
    backend_.retire(region.bytes());
    region.unmap();
    // A thread that was still waiting here now gets SIGSEGV.
    backend_.wake(region.bytes());
  }
  recycler_.limit_spares(lock);
}

}  // namespace memx
