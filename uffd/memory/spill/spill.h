// The pool's last tier: a file in each of the spill folders.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "core/io/page_batch.h"
#include "core/mutex.h"
#include "uffd/memory/spill/spill_file.h"

namespace memx {

/// Thread-safe. Calls that change the files take turns; piece() and bytes_written() never wait.
class Spill {
 public:
  explicit Spill(Pool& pool) : pool_(pool), folders_(folders_for("")) {}

  /// Before the first write, and again in a forked child.
  void use(IoEngine& engine) { engine_ = &engine; }

  /// Opens the files while the process still has the descriptors, the folders and the rights for
  /// it. A folder that refuses is tried again when it is needed.
  void open_files();

  /// Opens the folder's file now. Empty means the default: those of $TMPDIR, /var/tmp and ~/.cache
  /// that are writable and not in RAM. EINVAL for a folder in RAM, EBUSY while pages are in a file.
  /// A failure changes nothing.
  Status set_directory(const std::string& dir);

  /// Takes up to `segment_limit` segments out of memory and returns how many: 0 if none is left.
  /// If compacting sparse segments frees any, that is all it does; otherwise it writes the oldest
  /// together and waits. It fails only if every folder does; then every page is still in memory.
  Result<size_t> write_oldest(size_t segment_limit);

  /// For a PageBatch. Valid while the lease that gave `place` lives.
  Piece piece(const Pool::OnDisk& place, uint64_t page) const;

  /// Returns dead blocks to the file system and makes empty extents reusable. Cheap if there are
  /// none, and no children.
  void release_dead_space();

  uint64_t bytes_written() const { return bytes_written_.load(std::memory_order_relaxed); }

  // Nothing else may run meanwhile. A child reads what it inherits from its parent's files, and
  // writes to its own.
  void before_fork();
  void after_fork_in_parent();
  void after_fork_in_child();

 private:
  struct Folder {
    std::string path;
    /// The place of its file in files_, once that is open.
    std::optional<size_t> file = {};
  };

  static std::vector<Folder> folders_for(const std::string& chosen);

  Status open(Folder& folder) MEMX_REQUIRES(mutex_);
  Result<size_t> spill(Folder& folder, size_t segment_limit) MEMX_REQUIRES(mutex_);
  void punch_dead_space() MEMX_REQUIRES(mutex_);

  Pool& pool_;
  IoEngine* engine_ = nullptr;
  std::atomic<uint64_t> bytes_written_ = 0;

  /// Held across writes and punches alike, so that a late punch cannot hit a reused extent.
  Mutex mutex_;
  /// The one that took the latest write comes first.
  std::vector<Folder> folders_ MEMX_GUARDED_BY(mutex_);
  /// Our own and those of ancestors. The pool knows an extent as its file's place here times
  /// kMostExtents, plus its number in the file. An entry changes only while none of its extents is
  /// in use, so piece() needs no lock.
  std::array<std::unique_ptr<SpillFile>, (uint64_t{1} << 32) / SpillFile::kMostExtents> files_;
  std::atomic<bool> has_loans_ = false;
};

}  // namespace memx
