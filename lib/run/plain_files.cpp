#include "lib/run/plain_files.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "capsule/printable.h"
#include "capsule/view/file_on_disk.h"
#include "core/sys/writers.h"

namespace memx::run {
namespace {

// A lock of an open file would conflict even with the record locks of this process.
bool is_locked(int fd) {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  return ::fcntl(fd, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

}  // namespace

std::string link_to(int fd) { return fmt::format("/proc/thread-self/fd/{}", fd); }

std::string path_of(int fd) {
  std::error_code unknown;
  const std::string path = std::filesystem::read_symlink(link_to(fd), unknown);
  return unknown ? link_to(fd) : printable(path);
}

Result<std::shared_ptr<const MappableFile>> PlainFiles::open(int fd, bool is_named) {
  if (is_locked(fd)) return fail(ENOTSUP, "it has a record lock, which closing it again would end");
  // Opened anew, since direct I/O would change the program's own descriptor.
  MEMX_ASSIGN(const sys::File file, sys::File::open(link_to(fd), sys::File::Caching::kBuffered));
  MEMX_ASSIGN(const sys::FileStamp stamp, file.stamp());

  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const Known& known) { return known.file.expired(); });
  const auto known = std::ranges::find(known_, stamp, &Known::stamp);
  std::shared_ptr<const MappableFile> shared = known != known_.end() ? known->file.lock() : nullptr;
  std::optional<std::vector<Tensor>> tensors;
  if (shared == nullptr) {
    tensors = find_tensors(Contents::of(file, stamp.size));
    if (!tensors && !is_named) return shared;
  }
  // The program would expect to see what is written.
  if (sys::writers_of(file) == sys::Writers::kSome) {
    return fail(ENOTSUP, "a program has opened it for writing");
  }
  if (shared != nullptr) return shared;
  const std::string path = path_of(fd);
  MEMX_ASSIGN(std::shared_ptr<const MappableFile> opened,
              FileOnDisk::open({path, file.is_at(path) ? path : link_to(fd), stamp},
                               std::move(tensors).value_or(std::vector<Tensor>())));
  known_.push_back({stamp, opened});
  return opened;
}

}  // namespace memx::run
