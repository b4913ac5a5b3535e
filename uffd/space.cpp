#include "uffd/space.h"

#include "uffd/lessor.h"
#include "uffd/serve/allocations.h"
#include "uffd/serve/backlog.h"
#include "uffd/serve/compressor.h"
#include "uffd/serve/holds.h"
#include "uffd/serve/inspector.h"
#include "uffd/serve/mapper.h"
#include "uffd/serve/prefetcher.h"

namespace memx {

Space::Space(std::shared_ptr<Region> region, PagerMutex& mutex, Mapper& mapper,
             Allocations& allocations, Fetcher& fetcher, Prefetcher& prefetcher, Backlog& backlog,
             Holds& holds, Compressor& compressor, const Inspector& inspector, Lessor& lessor)
    : region_(std::move(region)),
      mutex_(mutex),
      mapper_(mapper),
      allocations_(allocations),
      fetcher_(fetcher),
      prefetcher_(prefetcher),
      backlog_(backlog),
      holds_(holds),
      compressor_(compressor),
      inspector_(inspector),
      lessor_(lessor) {
  all.add(region_->bytes(), *this);
}

Space::~Space() {
  all.remove(region_->bytes());
  mapper_.close(*region_);
}

std::byte* Space::data() const { return region_->bytes().data(); }
size_t Space::size() const { return region_->bytes().size(); }
bool Space::is_heap() const { return region_->kind().side() == Side::kOwned; }
bool Space::writable() const { return region_->writable(); }

SpaceCounters Space::counters() const {
  const Lock lock(mutex_);
  return region_->counters;
}

StoredSummary Space::summarize(PageRange pages) const {
  return inspector_.summarize(*region_, pages);
}

Census Space::census(PageRange pages) const { return inspector_.census(*region_, pages); }

void Space::allocate(PageRange pages, Hint hint) {
  // So that the caller gets ENOMEM, and does not wait for memory.
  const BareLock lock(mutex_);
  allocations_.allocate(*region_, pages, hint);
}

void Space::free(PageRange pages) {
  Lock lock(mutex_);
  allocations_.free(lock, *region_, pages);
}

Status Space::zero(PageRange pages) {
  Lock lock(mutex_);
  return allocations_.zero(lock, *region_, pages);
}

Status Space::adopt(uint64_t page, EncodedPage encoded, Origin origin) {
  Lock lock(mutex_);
  return allocations_.adopt(lock, *region_, page, encoded, origin == Origin::kImported);
}

Status Space::restore(PageRange pages) {
  Lock lock(mutex_);
  return fetcher_.fetch(lock, region_, pages, Fetch::Purpose::kPrefetch);
}

void Space::prefetch(PageRange pages) {
  const Lock lock(mutex_);
  prefetcher_.add(region_, pages);
}

bool Space::count_prefetch(PageRange pages) {
  const Lock lock(mutex_);
  bool restores = false;
  region_->for_each_frame(pages, [&](const Frame& frame, PageMask here) MEMX_LOCKED {
    restores = restores || (here & frame.restorable()).any();
  });
  if (restores) ++region_->counters.prefetches;
  return restores;
}

void Space::mark_accessed(PageRange pages) {
  const Lock lock(mutex_);
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) MEMX_LOCKED {
    region_->counters.prefetch_hits += frame.mark_accessed(here);
  });
}

Status Space::pin(PageRange pages) {
  Lock lock(mutex_);
  return holds_.pin(lock, region_, pages);
}

void Space::unpin(PageRange pages) {
  const Lock lock(mutex_);
  holds_.unpin(*region_, pages);
}

Status Space::hold(PageRange pages) {
  Lock lock(mutex_);
  return holds_.hold(lock, region_, pages);
}

Status Space::release(PageRange pages) {
  const Lock lock(mutex_);
  return holds_.release(*region_, pages);
}

Status Space::lock(PageRange pages) {
  Lock lock(mutex_);
  return holds_.lock(lock, region_, pages);
}

void Space::unlock(PageRange pages) {
  const Lock lock(mutex_);
  holds_.unlock(*region_, pages);
}

void Space::compress(PageRange pages, uint8_t effort) {
  Lock lock(mutex_);
  compressor_.compress(lock, *region_, pages, effort);
}

void Space::pack(PageRange pages) {
  Lock lock(mutex_);
  region_->prefer_packed(pages.first);
  compressor_.compress(lock, *region_, pages, 0);
}

void Space::compress_later(PageRange pages) {
  Lock lock(mutex_);
  if (backlog_.is_full()) return compressor_.compress(lock, *region_, pages, 0);
  backlog_.add_seal(region_, pages);
}

size_t Space::flush(std::chrono::milliseconds patience) {
  Lock lock(mutex_);
  return backlog_.flush(lock, *region_, patience);
}

Result<uint64_t> Space::recompress(PageRange pages, uint8_t effort) {
  Lock lock(mutex_);
  return compressor_.recompress(lock, region_, pages, effort);
}

void Space::sleep(PageRange pages, Depth depth) {
  Lock lock(mutex_);
  prefetcher_.cancel(*region_, pages);
  compressor_.sleep(lock, *region_, pages, depth == Depth::kPool);
}

Status Space::wake(PageRange pages) {
  {
    Lock lock(mutex_);
    MEMX_TRY(fetcher_.fetch(lock, region_, region_->with_padding(pages), Fetch::Purpose::kWake));
  }
  return lessor_.repack(*region_, pages);
}

Status Space::read(uint64_t offset, MutableBytes out, std::optional<PageRange> matrix) const {
  return lessor_.read(*region_, offset, out, matrix);
}

Result<PageLease> Space::lease(PageRange pages, std::optional<PageRange> matrix) const {
  return lessor_.lease(*region_, pages, matrix);
}

void Space::expect(std::span<const PageRange> matrices) const {
  lessor_.expect(*region_, matrices);
}

}  // namespace memx
