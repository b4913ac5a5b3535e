// A capsule's index, read as it is needed.
#pragma once

#include <condition_variable>
#include <list>
#include <unordered_map>

#include "capsule/format.h"
#include "capsule/index_fetch.h"
#include "core/mutex.h"

namespace memx {

/// Keeps the most recently used runs of index blocks. Threads that miss the same run read it once,
/// and wait for no other. Thread-safe; reads with no lock held.
class IndexCache {
 public:
  /// Keeps at most `capacity` bytes, or two runs if that is more, beside the runs that are in use.
  /// File and header outlive it.
  IndexCache(const sys::File& file, const format::Header& header, size_t capacity);

  /// The entries from `first_page` on, which lie in one block. Each fits the header. A damaged
  /// block is EIO, and does not affect the others.
  Status read(uint64_t first_page, std::span<format::Entry> out);
  /// As Image::fetch_index().
  void fetch(PageRange pages, IndexFetch& fetch);

  void set_capacity(size_t bytes);
  /// The memory that it has now. Takes no lock.
  size_t size() const { return size_; }

 private:
  /// Neighbouring blocks that are read together, as they lie in the file. Guarded by mutex_, except
  /// that the bytes are the loader's while it is loading, and never change after that.
  struct Run {
    uint64_t number = 0;
    bool loading = true;
    /// A bit for each block that is present and passed its checksum.
    uint64_t sound_blocks = 0;
    std::vector<std::byte> bytes;
    std::vector<IndexFetch*> waiting;
  };
  using Runs = std::list<std::shared_ptr<Run>>;

  uint64_t offset_of(uint64_t run_number) const;
  size_t length_of(uint64_t run_number) const;
  /// Null if it is not here. Counts as a use.
  std::shared_ptr<Run> find(uint64_t run_number) MEMX_REQUIRES(mutex_);
  /// A run that the caller has to load, in place of any of that number.
  std::shared_ptr<Run> add(uint64_t run_number) MEMX_REQUIRES(mutex_);
  void remove(Runs::iterator position) MEMX_REQUIRES(mutex_);
  void trim() MEMX_REQUIRES(mutex_);

  Result<std::shared_ptr<const Run>> run_with(uint64_t block);
  void start_loading(const std::shared_ptr<Run>& run, IoEngine& engine);
  /// Checks the bytes, and tells those who wait. A run that could not be read has none.
  void end_loading(Run& run);

  const sys::File& file_;
  const format::Header& header_;
  const size_t blocks_per_run_;
  std::atomic<size_t> size_ = 0;

  Mutex mutex_;
  std::condition_variable loaded_;
  size_t capacity_ MEMX_GUARDED_BY(mutex_);
  /// The one that was used longest ago is first.
  Runs runs_ MEMX_GUARDED_BY(mutex_);
  std::unordered_map<uint64_t, Runs::iterator> by_number_ MEMX_GUARDED_BY(mutex_);
};

}  // namespace memx
