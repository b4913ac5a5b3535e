#include "uffd/memory/spill/spill.h"

#include <filesystem>

#include "core/must_finish.h"
#include "core/sys/unnamed_file.h"
#include "uffd/memory/spill/directories.h"

namespace memx {
namespace {

// Below this, moving a segment's pages frees more memory than it copies.
constexpr unsigned kSparsePercent = 50;

Status with_cure(const Status& failure) {
  const char* cure = "set MEMX_SPILL_DIR to a writable folder on a disk with free space";
  if (failure.code() == EFBIG) {
    cure = "raise the file size limit (ulimit -f), or set MEMX_SPILL_DIR to another disk";
  }
  return fail(failure.code(), "{}; {}", failure.message(), cure);
}

bool is_out_of_room(const Status& status) {
  return status.code() == ENOSPC || status.code() == EDQUOT || status.code() == EFBIG;
}

Result<sys::File> create_in(const std::string& dir) {
  Result<sys::File> file = sys::create_unnamed_file(dir, "the spill file in " + dir);
  if (!file.ok()) return file.status().in(dir);
  if (sys::is_in_ram(*file)) {
    return fail(EINVAL, "{}: is in RAM (tmpfs or ramfs), so spilling there frees no memory", dir);
  }
  return file;
}

Result<sys::File> create_spill_file(const std::string& dir) {
  std::string reasons;
  int code = 0;
  for (const std::string& candidate : spill_directories(dir)) {
    Result<sys::File> file = create_in(candidate);
    if (file.ok()) return file;
    reasons += fmt::format("{}{}", reasons.empty() ? "" : "; ", file.status().message());
    code = file.status().code();
  }
  return with_cure(fail(code, "cannot spill to {}", reasons));
}

}  // namespace

Status Spill::set_directory(const std::string& dir) {
  const std::lock_guard lock(mutex_);
  punch_dead_space();
  if (own_extents() > 0) {
    return fail(EBUSY, "cannot change the spill folder while pages are in {}; set it earlier",
                file_->path());
  }
  // Making a file is the only sure test of a folder.
  MEMX_TRY(create_spill_file(dir).status());
  // The file that counts is made later, when the working folder may be another.
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(dir, error);
  directory_ = error ? dir : absolute;
  file_.reset();
  return {};
}

Result<size_t> Spill::write_oldest(size_t segment_limit) {
  const std::lock_guard lock(mutex_);
  if (segment_limit == 0 || pool_.spillable_segments() == 0) return 0;
  if (const size_t freed = pool_.compact(kSparsePercent, segment_limit)) return freed / kFrameSize;
  if (!file_) {
    MEMX_ASSIGN(file_, create_spill_file(directory_));
  }
  punch_dead_space();
  Result<size_t> spilled = spill(segment_limit);
  // What is left of the disk may still hold one.
  if (is_out_of_room(spilled.status()) && segment_limit > 1) spilled = spill(1);
  return spilled;
}

Result<size_t> Spill::spill(size_t segment_limit) {
  const std::vector<Pool::Outgoing> outgoing = pool_.begin_spill(segment_limit);
  if (outgoing.empty()) return 0;
  std::vector<DiskExtent> extents;
  std::vector<Transfer> transfers;
  for (const Pool::Outgoing& part : outgoing) {
    extents.push_back(take_extent());
    // A write only reads its buffer.
    const MutableBytes buffer(const_cast<std::byte*>(part.bytes.data()), part.bytes.size());
    transfers.push_back(
        {&*file_, file_offset(extents.back()) + part.offset, buffer, buffer.size()});
  }

  const Status written = write(transfers);
  for (size_t i = 0; i < outgoing.size(); ++i) {
    if (written.ok()) {
      bytes_written_.fetch_add(outgoing[i].bytes.size(), std::memory_order_relaxed);
      pool_.finish_spill(outgoing[i].segment, extents[i]);
    } else {
      pool_.abort_spill(outgoing[i].segment);
      sys::free_blocks(*file_, file_offset(extents[i]), kFrameSize);
      free_extent(extents[i]);
    }
  }
  if (!written.ok()) return with_cure(written);
  return outgoing.size();
}

Status Spill::write(const std::vector<Transfer>& transfers) {
  const uint64_t limit = sys::file_size_limit();
  for (const Transfer& transfer : transfers) {
    if (transfer.offset + transfer.buffer.size() > limit) {
      return fail(EFBIG, "{}: would grow past this process's file size limit of {}", file_->path(),
                  format_size(limit));
    }
    // File systems run direct writes one at a time if they lengthen the file.
    MEMX_TRY(sys::reserve_blocks(*file_, transfer.offset, transfer.buffer.size()));
  }
  MEMX_TRY(engine_->run(IoEngine::Direction::kWrite, transfers));
  if (file_->direct()) return {};
  // Until then the page cache holds what the pool gives up, and the write can still fail.
  MEMX_TRY(sys::write_back(*file_));
  for (const Transfer& transfer : transfers) {
    file_->drop_cache(transfer.offset, transfer.buffer.size());
  }
  return {};
}

size_t Spill::owner_of(uint64_t offset) const {
  return std::ranges::upper_bound(inherited_, offset, {}, &Inherited::end_offset) -
         inherited_.begin();
}

Piece Spill::piece(const Pool::OnDisk& place, uint64_t page) const {
  const size_t owner = owner_of(place.offset);
  return {.page = page,
          .file = &*(owner < inherited_.size() ? inherited_[owner].file : file_),
          .offset = place.offset,
          .size = place.size,
          .codec = place.codec,
          .checksum = place.checksum};
}

void Spill::release_dead_space() {
  if (!pool_.has_dead_disk_space() && !has_loans_) return;
  const std::lock_guard lock(mutex_);
  punch_dead_space();
}

void Spill::punch_dead_space() {
  const MustFinish must_finish;
  while (std::optional<Pool::DeadSpace> dead = pool_.take_dead_disk_space()) {
    if (dead->ranges.empty()) continue;
    const size_t owner = owner_of(dead->ranges.front().offset);
    if (owner == inherited_.size()) {
      loans_.add_dead(*std::move(dead));
    } else if (dead->freed && --inherited_[owner].extents_in_use == 0) {
      inherited_[owner].file.reset();
      inherited_[owner].lifeline = {};
    }
  }
  for (const Pool::DeadSpace& dead : loans_.take_returned()) {
    for (const auto& [offset, length] : dead.ranges) sys::free_blocks(*file_, offset, length);
    if (dead.freed) free_extent(*dead.freed);
  }
  has_loans_ = loans_.any();
}

void Spill::before_fork() {
  const std::lock_guard lock(mutex_);
  // Children that have gone give their descriptors back here, however fast they are forked.
  punch_dead_space();
  if (own_extents() == 0) return;
  loans_.before_fork();
  has_loans_ = true;
}

void Spill::after_fork_in_parent() {
  if (own_extents() > 0) loans_.after_fork_in_parent();
}

void Spill::after_fork_in_child() {
  if (const size_t in_use = own_extents() - loans_.dead_extents(); in_use > 0) {
    inherited_.push_back({file_offset(static_cast<DiskExtent>(extent_count_)), in_use,
                          std::move(file_), loans_.child_end()});
    first_extent_ = extent_count_;
  }
  extent_count_ = first_extent_;
  file_.reset();
  free_extents_.clear();
  loans_ = {};
  bytes_written_ = 0;
}

DiskExtent Spill::take_extent() {
  const DiskExtent extent = free_extents_.empty()
                                ? static_cast<DiskExtent>(extent_count_++)
                                : free_extents_.extract(free_extents_.begin()).value();
  loans_.note_taken(extent);
  return extent;
}

void Spill::free_extent(DiskExtent extent) {
  free_extents_.insert(extent);
  while (extent_count_ > 0 && free_extents_.erase(static_cast<DiskExtent>(extent_count_ - 1)) > 0) {
    --extent_count_;
  }
}

}  // namespace memx
