// Large blocks with pages of their own, and a bounded cache of freed ones.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <vector>

#include "core/host/memory_facts.h"
#include "core/ram/limits.h"
#include "core/sys/committed_pages.h"

namespace memx {

/// Works only in its callers' threads. Thread-safe; blocks are mapped and unmapped, and files are
/// read, outside its lock.
class BlockCache {
 public:
  /// Each block can take one of the process's 65530 mappings, and the rest of it needs some too.
  static constexpr size_t kMostBlocks = 32768;
  /// Reading the available memory costs far more than a free, so frees share a reading this long.
  static constexpr std::chrono::milliseconds kReadingLife{20};

  struct Stats {
    /// In whole kernel pages. The peak is that of live + cached.
    uint64_t live_bytes = 0, cached_bytes = 0, peak_bytes = 0;
    uint64_t hits = 0, fresh = 0;
    /// Freed blocks that the cap had no room for.
    uint64_t trims = 0;
    /// Times that the cache was emptied, on demand or by pressure.
    uint64_t releases = 0;
    /// What trims, releases and pressure took from the cache or kept out of it.
    uint64_t released_bytes = 0;
  };

  /// Starts with the default limits.
  static Result<std::unique_ptr<BlockCache>> create(MemoryProbe probe);

  /// Nothing means the default. What is over the new limits goes back at once.
  void set_limits(std::optional<uint64_t> cache_bytes, std::optional<uint64_t> pressure_bytes);

  /// Aligned to the kernel's page size, with unspecified contents.
  Result<std::byte*> allocate(size_t size);

  /// Lists memory that was allocated elsewhere as a live block. It is never cached: free() drops
  /// `owner` instead, outside the lock.
  void adopt(MutableBytes bytes, const std::shared_ptr<void>& owner);

  /// False, with nothing done, unless a live block starts at `data`.
  bool free(const void* data);

  /// Empties the cache. Returns the bytes given back.
  uint64_t release();

  void reset_peak();
  Stats stats() const;
  RamLimits limits() const;
  /// The live and the cached blocks, in the order of their addresses.
  std::vector<Bytes> ranges() const;

  /// For a fork that was made between calls. A child keeps the live blocks and has an empty cache.
  void after_fork_in_child();

 private:
  using Clock = std::chrono::steady_clock;
  using Blocks = std::vector<sys::CommittedPages>;
  using Lock = std::unique_lock<std::mutex>;

  /// Has pages of its own, or was adopted and has an owner.
  struct LiveBlock {
    MutableBytes bytes;
    sys::CommittedPages pages;
    std::shared_ptr<void> owner;
  };

  BlockCache(MemoryProbe probe, uint64_t usable_memory);

  Result<sys::CommittedPages> map_fresh(size_t size);

  // These need mutex_. Blocks that they return are to be destroyed once it is released.
  void add_live(LiveBlock block);
  sys::CommittedPages take_cached(size_t size);
  Blocks take_oldest(uint64_t bytes_to_keep);
  Blocks take_all();
  Blocks enforce_limits(uint64_t wanted);
  /// Releases `lock` for the time of the reading.
  void read_available(Lock& lock);

  const MemoryProbe probe_;
  const uint64_t usable_memory_;

  /// Guards everything below. stats_.live_bytes and stats_.cached_bytes are the sums of live_ and
  /// cached_, and cached_bytes <= limits_.cache_bytes, whenever it is released.
  mutable std::mutex mutex_;
  std::map<const void*, LiveBlock> live_;
  /// In the order in which they were freed.
  Blocks cached_;
  RamLimits limits_;
  Stats stats_;
  uint64_t available_ = 0;
  Clock::time_point reading_expires_;
};

}  // namespace memx
