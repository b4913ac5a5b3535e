// The calls of memx.h for large blocks.
#include <pthread.h>

#include <atomic>

#include "core/ram/block_cache.h"
#include "lib/arguments.h"
#include "lib/boundary.h"
#include "lib/process.h"
#include "lib/runtime/allocation.h"
#include "lib/runtime/lifecycle.h"
#include "memx.h"

using namespace memx;

namespace {

constexpr size_t kFirstStatsSize = offsetof(memx_ram_stats_t, released_bytes) + sizeof(uint64_t);

constinit std::mutex creation_mutex;
/// Never destroyed: tensors are freed during exit.
constinit std::atomic<BlockCache*> the_cache = nullptr;

const int fork_hooks_error = pthread_atfork(nullptr, nullptr, [] {
  if (BlockCache* cache = the_cache) cache->after_fork_in_child();
});

Result<BlockCache*> process_cache() {
  if (BlockCache* cache = the_cache) return cache;
  if (fork_hooks_error != 0) return system_failure(fork_hooks_error, "register fork hooks");
  const std::lock_guard lock(creation_mutex);
  if (the_cache == nullptr) {
    MEMX_ASSIGN(std::unique_ptr<BlockCache> created, BlockCache::create(MemoryProbe()));
    the_cache = created.release();
  }
  return the_cache.load();
}

/// A reference of its own keeps a block through a shutdown of the runtime.
using Reference = std::shared_ptr<runtime::Allocation>;

void free_managed(Reference* reference) {
  if (pager_is_lost()) return;
  runtime::remove_survivor(**reference);
  (*reference)->free();
  delete reference;
}

// Not cached: the pager would compress, spill and restore contents that nobody wants.
Result<std::byte*> allocate_managed(BlockCache& cache, size_t size) {
  MEMX_ASSIGN(const auto allocation, runtime::Allocation::create({nullptr, size}));
  const std::shared_ptr<void> owner(new Reference(allocation), free_managed);
  MEMX_TRY(allocation->publish());
  runtime::add_survivor(allocation);
  cache.adopt({allocation->data(), allocation->size()}, owner);
  return allocation->data();
}

std::optional<uint64_t> unless_default(uint64_t bytes) {
  return bytes == MEMX_RAM_DEFAULT ? std::nullopt : std::optional(bytes);
}

}  // namespace

int memx_ram_alloc(size_t size, uint32_t flags, void** out) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out, "out"));
    *out = nullptr;
    if ((flags & ~MEMX_RAM_MANAGED) != 0) {
      return fail(EINVAL, "flags is {:#x}; it must be 0 or MEMX_RAM_MANAGED", flags);
    }
    MEMX_ASSIGN(BlockCache* const cache, process_cache());
    const bool managed = flags == MEMX_RAM_MANAGED && !pager_is_lost();
    MEMX_ASSIGN(*out, managed ? allocate_managed(*cache, size) : cache->allocate(size));
    return {};
  });
}

int memx_ram_free(void* data) {
  return guarded([&]() -> Status {
    BlockCache* const cache = the_cache;
    if (data == nullptr || (cache != nullptr && cache->free(data))) return {};
    return fail(ENOENT, "no live block of memx_ram_alloc() starts at {}", data);
  });
}

uint64_t memx_ram_release() {
  uint64_t bytes = 0;
  guarded([&] {
    if (BlockCache* cache = the_cache) bytes = cache->release();
    return Status();
  });
  return bytes;
}

int memx_ram_set_limits(uint64_t cache_bytes, uint64_t pressure_bytes) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(BlockCache* const cache, process_cache());
    cache->set_limits(unless_default(cache_bytes), unless_default(pressure_bytes));
    return {};
  });
}

int memx_ram_get_stats(memx_ram_stats_t* stats) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(stats, "stats"));
    MEMX_ASSIGN(const BlockCache* const cache, process_cache());
    const RamLimits limits = cache->limits();
    const BlockCache::Stats now = cache->stats();
    return fill_sized(*stats,
                      {.struct_size = sizeof(memx_ram_stats_t),
                       .cache_limit_bytes = limits.cache_bytes,
                       .pressure_bytes = limits.pressure_bytes,
                       .live_bytes = now.live_bytes,
                       .cached_bytes = now.cached_bytes,
                       .peak_bytes = now.peak_bytes,
                       .hits = now.hits,
                       .fresh = now.fresh,
                       .trims = now.trims,
                       .releases = now.releases,
                       .released_bytes = now.released_bytes},
                      kFirstStatsSize);
  });
}

void memx_ram_reset_peak() {
  const memx::NoFork no_fork;
  if (BlockCache* cache = the_cache) cache->reset_peak();
}

int memx_ram_ranges(memx_ram_range_t* ranges, size_t capacity, size_t* count) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(count, "count"));
    if (capacity > 0) MEMX_TRY(check_not_null(ranges, "ranges"));
    MEMX_ASSIGN(const BlockCache* const cache, process_cache());
    const std::vector<Bytes> all = cache->ranges();
    *count = all.size();
    for (size_t i = 0; i < std::min(capacity, all.size()); ++i) {
      ranges[i] = {all[i].data(), all[i].size()};
    }
    return {};
  });
}
