#include "lib/run/plain_files.h"

#include <filesystem>

#include "capsule/printable.h"
#include "capsule/view/file_on_disk.h"

namespace memx::run {

std::string link_to(int fd) { return fmt::format("/proc/thread-self/fd/{}", fd); }

std::string path_of(int fd) {
  std::error_code unknown;
  const std::string path = std::filesystem::read_symlink(link_to(fd), unknown);
  return unknown ? link_to(fd) : printable(path);
}

Result<std::shared_ptr<const MappableFile>> PlainFiles::open(int fd, bool is_named) {
  // Opened anew, since direct I/O would change the program's own descriptor.
  MEMX_ASSIGN(const sys::File file, sys::File::open(link_to(fd), sys::File::Caching::kBuffered));
  MEMX_ASSIGN(const sys::FileStamp stamp, file.stamp());

  const std::lock_guard lock(mutex_);
  std::erase_if(known_, [](const Known& known) { return known.file.expired(); });
  for (const Known& known : known_) {
    if (known.stamp != stamp) continue;
    if (std::shared_ptr<const MappableFile> shared = known.file.lock()) return shared;
  }
  std::optional<std::vector<Tensor>> tensors = find_tensors(Contents::of(file, stamp.size));
  if (!tensors && !is_named) return std::shared_ptr<const MappableFile>();
  const std::string path = path_of(fd);
  MEMX_ASSIGN(std::shared_ptr<const MappableFile> opened,
              FileOnDisk::open({path, file.is_at(path) ? path : link_to(fd), stamp},
                               std::move(tensors).value_or(std::vector<Tensor>())));
  known_.push_back({stamp, opened});
  return opened;
}

}  // namespace memx::run
