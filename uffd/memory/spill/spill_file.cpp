#include "uffd/memory/spill/spill_file.h"

#include "core/sys/unnamed_file.h"

namespace memx {

Result<std::unique_ptr<SpillFile>> SpillFile::create(const std::string& folder) {
  Result<sys::File> file = sys::create_unnamed_file(folder, "the spill file in " + folder);
  if (!file.ok()) return file.status().in(folder);
  if (sys::is_in_ram(*file)) {
    return fail(EINVAL, "{}: is in RAM (tmpfs or ramfs), so spilling there frees no memory",
                folder);
  }
  return std::make_unique<SpillFile>(*std::move(file));
}

Result<std::vector<DiskExtent>> SpillFile::write(IoEngine& engine,
                                                 std::span<const Pool::Outgoing> outgoing) {
  std::vector<DiskExtent> extents;
  std::vector<Transfer> transfers;
  for (const Pool::Outgoing& part : outgoing) {
    extents.push_back(take_extent());
    // A write only reads its buffer.
    const MutableBytes buffer(const_cast<std::byte*>(part.bytes.data()), part.bytes.size());
    transfers.push_back({&file_, file_offset(extents.back()) + part.offset, buffer, buffer.size()});
  }
  const Status written = transfer(engine, transfers);
  if (written.ok()) return extents;
  for (const DiskExtent extent : extents) {
    sys::free_blocks(file_, file_offset(extent), kFrameSize);
    free_extent(extent);
  }
  return written;
}

Status SpillFile::transfer(IoEngine& engine, const std::vector<Transfer>& transfers) const {
  const uint64_t limit = std::min(sys::file_size_limit(), file_offset(DiskExtent{kMostExtents}));
  for (const Transfer& transfer : transfers) {
    if (transfer.offset + transfer.buffer.size() > limit) {
      return fail(EFBIG, "{}: would grow past this process's file size limit of {}", file_.path(),
                  format_size(limit));
    }
    // File systems run direct writes one at a time if they lengthen the file.
    MEMX_TRY(sys::reserve_blocks(file_, transfer.offset, transfer.buffer.size()));
  }
  MEMX_TRY(engine.run(IoEngine::Direction::kWrite, transfers));
  if (file_.direct()) return {};
  // Until then the page cache holds what the pool gives up, and the write can still fail.
  MEMX_TRY(sys::write_back(file_));
  for (const Transfer& transfer : transfers) {
    file_.drop_cache(transfer.offset, transfer.buffer.size());
  }
  return {};
}

void SpillFile::add_dead(Pool::DeadSpace dead) {
  if (!inherited_) return loans_.add_dead(std::move(dead));
  if (dead.freed) --extent_count_;
}

void SpillFile::punch() {
  for (const Pool::DeadSpace& dead : loans_.take_returned()) {
    for (const auto& [offset, length] : dead.ranges) sys::free_blocks(file_, offset, length);
    if (dead.freed) free_extent(*dead.freed);
  }
}

void SpillFile::before_fork() {
  if (!inherited_ && extents_in_use() > 0) loans_.before_fork();
}

void SpillFile::after_fork_in_parent() {
  if (!inherited_ && extents_in_use() > 0) loans_.after_fork_in_parent();
}

void SpillFile::after_fork_in_child() {
  if (std::exchange(inherited_, true)) return;
  extent_count_ = extents_in_use() - loans_.dead_extents();
  if (extent_count_ > 0) lifeline_ = loans_.child_end();
  free_extents_.clear();
  loans_ = {};
}

DiskExtent SpillFile::take_extent() {
  const DiskExtent extent = free_extents_.empty()
                                ? static_cast<DiskExtent>(extent_count_++)
                                : free_extents_.extract(free_extents_.begin()).value();
  loans_.note_taken(extent);
  return extent;
}

void SpillFile::free_extent(DiskExtent extent) {
  free_extents_.insert(extent);
  while (extent_count_ > 0 && free_extents_.erase(static_cast<DiskExtent>(extent_count_ - 1)) > 0) {
    --extent_count_;
  }
}

}  // namespace memx
