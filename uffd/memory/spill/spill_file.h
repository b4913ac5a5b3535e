// One private file that has no name, and so vanishes with the process.
#pragma once

#include <memory>
#include <set>

#include "core/io/io_engine.h"
#include "uffd/memory/spill/loans.h"

namespace memx {

/// Extents and offsets count from the start of this file. Only file() is thread-safe.
class SpillFile {
 public:
  static constexpr uint32_t kMostExtents = 1 << 24;

  /// EINVAL for a folder in RAM.
  static Result<std::unique_ptr<SpillFile>> create(const std::string& folder);
  explicit SpillFile(sys::File file) : file_(std::move(file)) {}

  const sys::File& file() const { return file_; }
  /// An ancestor's file is only read.
  bool is_inherited() const { return inherited_; }
  size_t extents_in_use() const { return extent_count_ - free_extents_.size(); }
  bool has_loans() const { return loans_.any(); }

  /// Writes all and returns their extents, or leaves nothing behind.
  Result<std::vector<DiskExtent>> write(IoEngine& engine, std::span<const Pool::Outgoing> outgoing);
  void add_dead(Pool::DeadSpace dead);
  /// Frees the dead blocks that no child may read, and makes empty extents reusable.
  void punch();

  void before_fork();
  void after_fork_in_parent();
  void after_fork_in_child();

 private:
  Status transfer(IoEngine& engine, const std::vector<Transfer>& transfers) const;
  DiskExtent take_extent();
  void free_extent(DiskExtent extent);

  const sys::File file_;
  /// Those below `extent_count_` are in use unless they are in `free_extents_`. Once the file is
  /// inherited, only their number is kept.
  size_t extent_count_ = 0;
  std::set<DiskExtent> free_extents_;
  Loans loans_;
  bool inherited_ = false;
  /// Tells the owner of an inherited file that it is still read.
  sys::Descriptor lifeline_;
};

}  // namespace memx
