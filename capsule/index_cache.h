// A capsule's index, read as it is needed.
#pragma once

#include <mutex>
#include <vector>

#include "capsule/format.h"

namespace memx {

/// Keeps the most recently used runs of index blocks. Thread-safe.
class IndexCache {
 public:
  /// Uses at most `capacity` bytes, or one block if that is more. File and header outlive it.
  IndexCache(const sys::File& file, const format::Header& header, size_t capacity);

  /// The entries from `first_page` on, which lie in one block. Each fits the header. A damaged
  /// block is EIO, and does not affect the others.
  Status read(uint64_t first_page, std::span<format::Entry> out);

  /// Whether read() would answer from memory. Never waits for the disk.
  bool holds(PageRange pages) const;

  size_t footprint() const;

 private:
  /// Neighbouring blocks that are read together, as they lie in the file.
  struct Run {
    uint64_t number = 0;
    /// A bit for each block that is present and passed its checksum.
    uint64_t sound_blocks = 0;
    uint64_t last_use = 0;
    std::vector<std::byte> bytes;
  };

  /// The position in runs_ of the run with that block, or runs_.size(). Needs mutex_.
  size_t find(uint64_t block) const;
  bool copy_if_held(uint64_t first_page, std::span<format::Entry> out);
  /// Needs load_mutex_.
  Status load(uint64_t run_number);

  const sys::File& file_;
  const format::Header& header_;
  const size_t blocks_per_run_;

  /// Held across a read, and taken before mutex_: threads that miss together read once.
  std::mutex load_mutex_;
  mutable std::mutex mutex_;
  /// Guarded by mutex_, except the bytes of a run with no sound block, which are the loader's.
  std::vector<Run> runs_;
  uint64_t clock_ = 0;
};

}  // namespace memx
