#include "uffd/memory/spill/spill.h"

#include <filesystem>

#include "core/must_finish.h"
#include "uffd/memory/spill/directories.h"

namespace memx {
namespace {

// Below this, moving a segment's pages frees more memory than it copies.
constexpr unsigned kSparsePercent = 50;

constexpr uint64_t kFileSpan = file_offset(DiskExtent{SpillFile::kMostExtents});

bool is_out_of_room(const Status& status) {
  return status.code() == ENOSPC || status.code() == EDQUOT || status.code() == EFBIG;
}

/// One failure out of those of all folders. A full disk says more than a folder that is missing.
Status joined(const std::vector<Status>& failures) {
  std::string reasons;
  for (const Status& failure : failures) reasons += fmt::format("{}; ", failure.message());
  const auto full = std::ranges::find_if(failures, is_out_of_room);
  const int code = (full != failures.end() ? *full : failures.front()).code();
  return fail(code, "cannot spill to {}{}", reasons,
              code == EFBIG
                  ? "raise the file size limit (ulimit -f), or set MEMX_SPILL_DIR to another disk"
                  : "set MEMX_SPILL_DIR to a writable folder on a disk with free space");
}

}  // namespace

std::vector<Spill::Folder> Spill::folders_for(const std::string& chosen) {
  std::vector<Folder> folders;
  for (const std::string& dir : spill_directories(chosen)) {
    // A forked child makes its files later, when the working folder may be another.
    std::error_code error;
    const std::string absolute = std::filesystem::absolute(dir, error);
    folders.push_back({error ? dir : absolute});
  }
  return folders;
}

Status Spill::open(Folder& folder) {
  if (folder.file) return {};
  auto* const place = std::find(files_.begin(), files_.end(), nullptr);
  if (place == files_.end()) {
    return fail(EMFILE, "{}: the spill files of too many ancestors are in use", folder.path);
  }
  MEMX_ASSIGN(*place, SpillFile::create(folder.path));
  folder.file = place - files_.begin();
  return {};
}

void Spill::open_files() {
  const MustFinish must_finish;
  const MutexLock lock(mutex_);
  // A process that only reads models needs none.
  for (Folder& folder : folders_) (void)open(folder);
}

Status Spill::set_directory(const std::string& dir) {
  // First, since std::filesystem does not wait for memory.
  std::vector<Folder> folders = folders_for(dir);
  const MustFinish must_finish;
  const MutexLock lock(mutex_);
  punch_dead_space();
  for (const Folder& folder : folders_) {
    if (folder.file && files_[*folder.file]->extents_in_use() > 0) {
      return fail(EBUSY, "cannot change the spill folder while pages are in {}; set it earlier",
                  files_[*folder.file]->file().path());
    }
  }
  std::vector<Status> failures;
  for (Folder& folder : folders) {
    if (Status opened = open(folder); !opened.ok()) failures.push_back(std::move(opened));
  }
  if (failures.size() == folders.size()) return joined(failures);
  for (const Folder& old : std::exchange(folders_, std::move(folders))) {
    if (old.file) files_[*old.file].reset();
  }
  return {};
}

Result<size_t> Spill::write_oldest(size_t segment_limit) {
  const MutexLock lock(mutex_);
  if (segment_limit == 0 || pool_.spillable_segments() == 0) return 0;
  if (const size_t freed = pool_.compact(kSparsePercent, segment_limit)) return freed / kFrameSize;
  punch_dead_space();
  std::vector<Status> failures;
  while (failures.size() < folders_.size()) {
    Result<size_t> spilled = spill(folders_.front(), segment_limit);
    // What is left of the disk may still hold one.
    if (is_out_of_room(spilled.status()) && segment_limit > 1) spilled = spill(folders_.front(), 1);
    if (spilled.ok()) return spilled;
    failures.push_back(spilled.status());
    std::rotate(folders_.begin(), folders_.begin() + 1, folders_.end());
  }
  return joined(failures);
}

Result<size_t> Spill::spill(Folder& folder, size_t segment_limit) {
  MEMX_TRY(open(folder));
  const size_t file = *folder.file;
  const std::vector<Pool::Outgoing> outgoing = pool_.begin_spill(segment_limit);
  if (outgoing.empty()) return 0;
  const Result<std::vector<DiskExtent>> extents = files_[file]->write(*engine_, outgoing);
  if (!extents.ok()) {
    for (const Pool::Outgoing& part : outgoing) pool_.abort_spill(part.segment);
    return extents.status();
  }
  for (size_t i = 0; i < outgoing.size(); ++i) {
    bytes_written_.fetch_add(outgoing[i].bytes.size(), std::memory_order_relaxed);
    const size_t number = file * SpillFile::kMostExtents + static_cast<size_t>((*extents)[i]);
    pool_.finish_spill(outgoing[i].segment, static_cast<DiskExtent>(number));
  }
  return outgoing.size();
}

Piece Spill::piece(const Pool::OnDisk& place, uint64_t page) const {
  return {.page = page,
          .file = &files_[place.offset / kFileSpan]->file(),
          .offset = place.offset % kFileSpan,
          .size = place.size,
          .codec = place.codec,
          .checksum = place.checksum};
}

void Spill::release_dead_space() {
  if (!pool_.has_dead_disk_space() && !has_loans_) return;
  const MutexLock lock(mutex_);
  punch_dead_space();
}

void Spill::punch_dead_space() {
  const MustFinish must_finish;
  while (std::optional<Pool::DeadSpace> dead = pool_.take_dead_disk_space()) {
    if (dead->ranges.empty()) continue;
    std::unique_ptr<SpillFile>& file = files_[dead->ranges.front().offset / kFileSpan];
    for (Pool::DeadSpace::Range& range : dead->ranges) range.offset %= kFileSpan;
    if (dead->freed)
      dead->freed = static_cast<DiskExtent>(dead->ranges.front().offset / kFrameSize);
    file->add_dead(*std::move(dead));
    if (file->is_inherited() && file->extents_in_use() == 0) file.reset();
  }
  bool has_loans = false;
  for (const Folder& folder : folders_) {
    if (!folder.file) continue;
    files_[*folder.file]->punch();
    has_loans |= files_[*folder.file]->has_loans();
  }
  has_loans_ = has_loans;
}

void Spill::before_fork() {
  const MutexLock lock(mutex_);
  // Children that have gone give their descriptors back here, however fast they are forked.
  punch_dead_space();
  for (const std::unique_ptr<SpillFile>& file : files_) {
    if (!file) continue;
    file->before_fork();
    if (file->has_loans()) has_loans_ = true;
  }
}

void Spill::after_fork_in_parent() {
  for (const std::unique_ptr<SpillFile>& file : files_) {
    if (file) file->after_fork_in_parent();
  }
}

void Spill::after_fork_in_child() {
  const MutexLock lock(mutex_);
  for (std::unique_ptr<SpillFile>& file : files_) {
    if (!file) continue;
    file->after_fork_in_child();
    if (file->extents_in_use() == 0) file.reset();
  }
  bytes_written_ = 0;
  // A worker gives up its rights before it first uses memx. But most children go straight on to
  // exec, so only one file is made now.
  bool has_file = false;
  for (Folder& folder : folders_) {
    const bool has_worked = std::exchange(folder.file, std::nullopt).has_value();
    if (has_worked && !has_file) has_file = open(folder).ok();
  }
}

}  // namespace memx
