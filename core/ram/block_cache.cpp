#include "core/ram/block_cache.h"

#include <algorithm>
#include <iterator>

#include "core/sys/memory.h"

namespace memx {
namespace {

/// Beyond any address space, and far from overflow.
constexpr size_t kLargestBlock = size_t{1} << 56;

}  // namespace

Result<std::unique_ptr<BlockCache>> BlockCache::create(MemoryProbe probe) {
  MEMX_ASSIGN(const MemoryFacts facts, probe.read());
  std::unique_ptr<BlockCache> cache(new BlockCache(std::move(probe), facts.limit));
  cache->set_limits(std::nullopt, std::nullopt);
  return cache;
}

BlockCache::BlockCache(MemoryProbe probe, uint64_t usable_memory)
    : probe_(std::move(probe)), usable_memory_(usable_memory) {}

void BlockCache::set_limits(std::optional<uint64_t> cache_bytes,
                            std::optional<uint64_t> pressure_bytes) {
  Lock lock(mutex_);
  read_available(lock);
  limits_ = RamLimits::choose(cache_bytes, pressure_bytes, usable_memory_, sys::physical_memory());
  const Blocks surplus = enforce_limits(0);
  lock.unlock();
}

Result<std::byte*> BlockCache::allocate(size_t size) {
  if (size > kLargestBlock) return fail(ENOMEM, "no address space has room for {} bytes", size);
  size = round_up(std::max<size_t>(size, 1), sys::kernel_page_size());

  Lock lock(mutex_);
  sys::CommittedPages pages = take_cached(size);
  const bool hit = pages.size() != 0;
  if (pages.size() != size) {
    lock.unlock();
    if (hit) {
      pages.shrink(size);
    } else {
      MEMX_ASSIGN(pages, map_fresh(size));
    }
    lock.lock();
  }
  const MutableBytes bytes = pages.bytes();
  add_live({bytes, std::move(pages), nullptr});
  ++(hit ? stats_.hits : stats_.fresh);
  return bytes.data();
}

Result<sys::CommittedPages> BlockCache::map_fresh(size_t size) {
  {
    Blocks surplus;
    Lock lock(mutex_);
    if (live_.size() >= kMostBlocks) {
      return fail(ENOMEM, "{} blocks are live, which is the most; use blocks for larger sizes only",
                  kMostBlocks);
    }
    if (!cached_.empty()) {
      read_available(lock);
      surplus = live_.size() + cached_.size() < kMostBlocks ? enforce_limits(size) : take_all();
    }
  }
  Result<sys::CommittedPages> pages = sys::CommittedPages::create(size);
  // Cached blocks count towards RLIMIT_AS and the overcommit limit.
  if (!pages.ok() && release() > 0) return sys::CommittedPages::create(size);
  return pages;
}

void BlockCache::adopt(MutableBytes bytes, const std::shared_ptr<void>& owner) {
  const Lock lock(mutex_);
  add_live({{bytes.data(), round_up(bytes.size(), sys::kernel_page_size())}, {}, owner});
  ++stats_.fresh;
}

bool BlockCache::free(const void* data) {
  // Declared before the lock, so that they are destroyed after it.
  decltype(live_)::node_type node;
  Blocks surplus;
  Lock lock(mutex_);
  node = live_.extract(data);
  if (node.empty()) return false;
  LiveBlock& block = node.mapped();
  const size_t size = block.bytes.size();
  stats_.live_bytes -= size;
  if (block.owner != nullptr) return true;

  if (Clock::now() >= reading_expires_) read_available(lock);
  if (size > limits_.cache_bytes) {
    // Making room for it would only push out the blocks that do fit.
    ++stats_.trims;
    stats_.released_bytes += size;
  } else {
    cached_.push_back(std::move(block.pages));
    stats_.cached_bytes += size;
  }
  surplus = enforce_limits(0);
  return true;
}

uint64_t BlockCache::release() {
  Lock lock(mutex_);
  const uint64_t bytes = stats_.cached_bytes;
  const Blocks all = take_all();
  lock.unlock();
  return bytes;
}

void BlockCache::reset_peak() {
  const Lock lock(mutex_);
  stats_.peak_bytes = stats_.live_bytes + stats_.cached_bytes;
}

BlockCache::Stats BlockCache::stats() const {
  const Lock lock(mutex_);
  return stats_;
}

RamLimits BlockCache::limits() const {
  const Lock lock(mutex_);
  return limits_;
}

std::vector<Bytes> BlockCache::ranges() const {
  std::vector<Bytes> all;
  {
    const Lock lock(mutex_);
    all.reserve(live_.size() + cached_.size());
    for (const auto& [data, block] : live_) all.emplace_back(block.bytes);
    for (const sys::CommittedPages& pages : cached_) all.emplace_back(pages.bytes());
  }
  std::ranges::sort(all, {}, &Bytes::data);
  return all;
}

void BlockCache::after_fork_in_child() {
  // Reusing them would copy every page, and keeping them would pin the parent's old ones.
  cached_.clear();
  stats_.cached_bytes = 0;
}

void BlockCache::add_live(LiveBlock block) {
  const MutableBytes bytes = block.bytes;
  const bool is_new = live_.emplace(bytes.data(), std::move(block)).second;
  MEMX_CHECK(is_new);
  stats_.live_bytes += bytes.size();
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes + stats_.cached_bytes);
}

// The closest fit, and of those the latest, which may still be in the processor's cache. A larger
// block serves too, less its tail, so that sizes which drift still find pages.
sys::CommittedPages BlockCache::take_cached(size_t size) {
  auto best = cached_.rend();
  size_t too_large = size + size / 2 + 1;
  for (auto block = cached_.rbegin(); block != cached_.rend(); ++block) {
    if (block->size() < size || block->size() >= too_large) continue;
    best = block;
    too_large = block->size();
    if (block->size() == size) break;
  }
  if (best == cached_.rend()) return {};
  sys::CommittedPages pages = std::move(*best);
  cached_.erase(std::prev(best.base()));
  stats_.cached_bytes -= pages.size();
  return pages;
}

BlockCache::Blocks BlockCache::take_oldest(uint64_t bytes_to_keep) {
  uint64_t taken = 0;
  auto end = cached_.begin();
  for (; stats_.cached_bytes - taken > bytes_to_keep; ++end) taken += end->size();
  Blocks oldest(std::make_move_iterator(cached_.begin()), std::make_move_iterator(end));
  cached_.erase(cached_.begin(), end);
  stats_.cached_bytes -= taken;
  stats_.released_bytes += taken;
  return oldest;
}

BlockCache::Blocks BlockCache::take_all() {
  if (!cached_.empty()) ++stats_.releases;
  return take_oldest(0);
}

BlockCache::Blocks BlockCache::enforce_limits(uint64_t wanted) {
  if (limits_.is_pressure(available_, wanted)) return take_all();
  Blocks surplus = take_oldest(limits_.cache_bytes);
  stats_.trims += surplus.size();
  return surplus;
}

void BlockCache::read_available(Lock& lock) {
  // Set first, so that other threads go on with the old reading.
  reading_expires_ = Clock::now() + kReadingLife;
  lock.unlock();
  const Result<MemoryFacts> facts = probe_.read();
  lock.lock();
  // Without facts, keeping nothing is the safe side.
  available_ = facts.ok() ? facts->available : 0;
}

}  // namespace memx
