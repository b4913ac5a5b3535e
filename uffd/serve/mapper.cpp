#include "uffd/serve/mapper.h"

namespace memx {

std::optional<sys::MappingLimit> Mapper::address_limit() const {
  const bool all_writable = !backend_.runs_are_mappings();
  std::optional<sys::MappingLimit> limit =
      all_writable ? sys::tightest_limit() : sys::address_limit();
  const uint64_t to_work = (2 + std::min(cores_, 16U)) * (32 * kMiB);
  if (limit) limit->room = left_after(limit->room, to_work + sys::malloc_arena_share());
  return limit;
}

Result<sys::Mapping> Mapper::reserve(uint64_t page_count) const {
  constexpr uint64_t kMostPages = AccessOrder::kMostFrames * kPagesPerFrame;
  const uint64_t size =
      round_up(std::clamp<uint64_t>(page_count, 1, kMostPages) * kPageSize, kFrameSize);
  if (const auto limit = address_limit(); limit && size > limit->room) {
    return fail(ENOMEM, "needs {} of addresses, but {} leaves {} beside those that memx works in",
                format_size(size), limit->setting, format_size(limit->room));
  }
  return sys::Mapping::create(size, kFrameSize, sys::Mapping::Access::kNone);
}

Result<std::shared_ptr<Region>> Mapper::open(RegionStrategy& strategy, sys::Mapping mapping,
                                             std::unique_ptr<Image> image, bool writable) {
  MEMX_TRY(backend_.serve(mapping.bytes()));
  std::shared_ptr<SharedModel> shared = image ? sharer_.join(*image) : nullptr;
  const MapCount* mappings = backend_.mappings();
  const uint64_t most_runs = mappings != nullptr ? 1 + mappings->limit() / 8 : UINT64_MAX;

  const Lock lock(table_.mutex());
  auto region = std::make_shared<Region>(table_.new_region_number(), strategy, std::move(mapping),
                                         std::move(image), writable, most_runs, std::move(shared));
  table_.add(region);
  strategy.opened(*region);
  accounts_.recharge(*region);
  alarm_.wake_by(clock_.now() + std::chrono::seconds(1));
  return region;
}

void Mapper::close(Region& region) {
  Lock lock(table_.mutex());
  region.closed = true;
  deliveries_.drop_all(lock, &region);
  eraser_.erase(lock, region, region.all_pages());
  while (region.claims > 0) table_.wait_for_quiet(lock);
  readers_.forget(region);
  RegionStrategy::of(region).closed(region);
  accounts_.refund(region);
  lender_.forget(region);
  table_.remove(region);
  {
    std::shared_ptr<SharedModel> shared = std::move(region.shared);
    const Unlocked unlocked(lock);
    sharer_.leave(std::exchange(shared, nullptr));
    backend_.retire(region.bytes());
    region.unmap();
    // A thread that was still waiting here now gets SIGSEGV.
    backend_.wake(region.bytes());
  }
  recycler_.limit_spares(lock);
}

}  // namespace memx
