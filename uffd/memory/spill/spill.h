// The pool's last tier: a private file that has no name, and so vanishes with the process.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "core/io/io_engine.h"
#include "core/io/page_batch.h"
#include "core/pool/pool.h"
#include "uffd/memory/spill/loans.h"

namespace memx {

/// Thread-safe. Calls that change the file take turns; piece() and bytes_written() never wait.
class Spill {
 public:
  explicit Spill(Pool& pool) : pool_(pool) {}

  /// Before the first write, and again in a forked child.
  void use(IoEngine& engine) { engine_ = &engine; }

  /// Checks the folder now. Empty means the default: the first of $TMPDIR, /var/tmp and ~/.cache
  /// that is writable and not in RAM. EINVAL for a folder in RAM, EBUSY while pages are in the
  /// file. A failure changes nothing.
  Status set_directory(const std::string& dir);

  /// Takes up to `segment_limit` segments out of memory and returns how many: 0 if none is left.
  /// If compacting sparse segments frees any, that is all it does; otherwise it writes the oldest
  /// together and waits. After a failure every page is still in memory.
  Result<size_t> write_oldest(size_t segment_limit);

  /// For a PageBatch. Valid while the lease that gave `place` lives.
  Piece piece(const Pool::OnDisk& place, uint64_t page) const;

  /// Returns dead blocks to the file system and makes empty extents reusable. Cheap if there are
  /// none, and no children.
  void release_dead_space();

  uint64_t bytes_written() const { return bytes_written_.load(std::memory_order_relaxed); }

  // Nothing else may run meanwhile. A child reads what it inherits from its parent's file, and
  // writes to one of its own.
  void before_fork();
  void after_fork_in_parent();
  void after_fork_in_child();

 private:
  /// An ancestor's file, which is only read, and is closed once none of its extents is in use.
  struct Inherited {
    /// Its extents are those from the end of the one before.
    uint64_t end_offset;
    size_t extents_in_use;
    std::optional<sys::File> file;
    sys::Descriptor lifeline;
  };

  /// The position in inherited_ of the file with that offset, or its size for our own.
  size_t owner_of(uint64_t offset) const;

  // All of these need mutex_.
  Result<size_t> spill(size_t segment_limit);
  Status write(const std::vector<Transfer>& transfers);
  void punch_dead_space();
  DiskExtent take_extent();
  void free_extent(DiskExtent extent);
  size_t own_extents() const { return extent_count_ - first_extent_ - free_extents_.size(); }

  Pool& pool_;
  IoEngine* engine_ = nullptr;
  std::atomic<uint64_t> bytes_written_ = 0;

  /// Held across writes and punches alike, so that a late punch cannot hit a reused extent.
  std::mutex mutex_;
  /// Empty for the default.
  std::string directory_;
  /// Changes only while no extent is in use, so piece() needs no lock.
  std::optional<sys::File> file_;
  /// Those from `first_extent_` to `extent_count_` are in use unless they are in `free_extents_`.
  uint32_t first_extent_ = 0;
  uint32_t extent_count_ = 0;
  std::set<DiskExtent> free_extents_;
  Loans loans_;
  std::atomic<bool> has_loans_ = false;
  /// Grows only in a child that has just been forked.
  std::vector<Inherited> inherited_;
};

}  // namespace memx
