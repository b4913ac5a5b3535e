// The accounts and the cache behind an Allocator. Private to <memx/allocator.hpp>.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "memx/allocator/backend.hpp"

namespace memx::detail {

struct Extent {
  void* address = nullptr;
  std::size_t size = 0;
};

/// live_bytes + cached_bytes <= limit_bytes whenever mutex_ is released. Thread-safe.
class BlockStore {
 public:
  BlockStore(std::shared_ptr<Backend> backend, const AllocatorOptions& options)
      : backend_(std::move(backend)), options_(options) {
    cache_.reserve(kMostCached);  // so that give_back() cannot throw
  }
  ~BlockStore() { release_cache(); }

  Backend& backend() const noexcept { return *backend_; }

  Extent take(std::size_t size, std::size_t alignment, bool from_cache) {
    const std::lock_guard lock(mutex_);
    const std::optional<Extent> cached = from_cache ? take_cached(size, alignment) : std::nullopt;
    const Extent extent = cached ? *cached : make_room_and_allocate(size, alignment);
    ++info_.live_blocks;
    info_.live_bytes += extent.size;
    info_.peak_live_bytes = std::max(info_.peak_live_bytes, info_.live_bytes);
    return extent;
  }

  void give_back(Extent extent, bool to_cache) noexcept {
    const std::lock_guard lock(mutex_);
    --info_.live_blocks;
    info_.live_bytes -= extent.size;
    if (!to_cache || extent.size > options_.cache_bytes) {
      backend_->deallocate(extent.address, extent.size);
      return;
    }
    if (cache_.size() == kMostCached) drop_oldest();
    shrink_cache(options_.cache_bytes - extent.size);
    cache_.push_back(extent);
    info_.cached_bytes += extent.size;
  }

  std::size_t release_cache() noexcept {
    const std::lock_guard lock(mutex_);
    const std::size_t released = info_.cached_bytes;
    shrink_cache(0);
    return released;
  }

  MemoryInfo info() const {
    const std::lock_guard lock(mutex_);
    return info_;
  }

 private:
  /// Few enough to search one by one.
  static constexpr std::size_t kMostCached = 256;

  /// The smallest that wastes at most a quarter; of equals the newest, which is likeliest resident.
  std::optional<Extent> take_cached(std::size_t size, std::size_t alignment) {
    auto best = cache_.end();
    for (auto block = cache_.begin(); block != cache_.end(); ++block) {
      const bool fits = block->size >= size && block->size - size <= size / 4 &&
                        reinterpret_cast<std::uintptr_t>(block->address) % alignment == 0;
      if (fits && (best == cache_.end() || block->size <= best->size)) best = block;
    }
    if (best == cache_.end()) return std::nullopt;
    const Extent extent = *best;
    cache_.erase(best);
    info_.cached_bytes -= extent.size;
    return extent;
  }

  Extent make_room_and_allocate(std::size_t size, std::size_t alignment) {
    const std::size_t room = options_.limit_bytes - info_.live_bytes;
    if (size > room) {
      throw AllocationError("cannot allocate " + std::to_string(size) +
                            " bytes: " + std::to_string(room) + " are left of the limit of " +
                            std::to_string(options_.limit_bytes));
    }
    shrink_cache(room - size);
    try {
      return {backend_->allocate(size, alignment), size};
    } catch (const std::bad_alloc&) {
      if (cache_.empty()) throw;
    }
    shrink_cache(0);
    return {backend_->allocate(size, alignment), size};
  }

  void shrink_cache(std::size_t bytes) noexcept {
    while (info_.cached_bytes > bytes) drop_oldest();
  }

  void drop_oldest() noexcept {
    backend_->deallocate(cache_.front().address, cache_.front().size);
    info_.cached_bytes -= cache_.front().size;
    cache_.erase(cache_.begin());
  }

  const std::shared_ptr<Backend> backend_;
  const AllocatorOptions options_;
  mutable std::mutex mutex_;
  MemoryInfo info_;
  std::vector<Extent> cache_;  // oldest first
};

/// One allocation, shared by the Buffers cut from it. Its destructor is the only place that frees.
/// Does not change once it is shared.
struct Block {
  Block(std::shared_ptr<BlockStore> from, std::size_t size, std::size_t alignment, bool reuse)
      : store(std::move(from)), extent(store->take(size, alignment, reuse)), pooled(reuse) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { store->give_back(extent, pooled); }

  const std::shared_ptr<BlockStore> store;
  const Extent extent;
  bool pooled;
};

}  // namespace memx::detail
