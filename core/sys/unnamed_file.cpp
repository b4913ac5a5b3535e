#include "core/sys/unnamed_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include <cstdlib>

namespace memx::sys {
namespace {

Result<Descriptor> open_unnamed(const std::string& dir) {
  Descriptor descriptor = Descriptor::open(dir.c_str(), O_TMPFILE | O_EXCL | O_RDWR, 0600);
  if (descriptor.valid()) return descriptor;
  // Where the folder is at fault and not the flag, this fails too, and with the better reason.
  std::string path = dir + "/memx-XXXXXX";
  descriptor = Descriptor::from([&] { return ::mkostemp(path.data(), O_CLOEXEC); });
  if (descriptor.valid() && ::unlink(path.c_str()) == 0) return descriptor;
  return system_failure(errno, "cannot create a file");
}

int allocate(const File& file, int mode, uint64_t offset, uint64_t length) {
  while (::fallocate(file.fd(), mode, static_cast<off_t>(offset), static_cast<off_t>(length)) !=
         0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

}  // namespace

Result<File> create_unnamed_file(const std::string& dir, std::string label) {
  MEMX_ASSIGN(Descriptor descriptor, open_unnamed(dir));
  const bool direct = switch_to_direct(descriptor.get());
  return File(std::move(descriptor), std::move(label), direct);
}

bool is_in_ram(const File& file) {
  struct statfs facts{};
  if (::fstatfs(file.fd(), &facts) != 0) return false;
  const auto type = static_cast<uint32_t>(facts.f_type);
  return type == TMPFS_MAGIC || type == RAMFS_MAGIC;
}

uint64_t file_size_limit() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

Status reserve_blocks(const File& file, uint64_t offset, uint64_t length) {
  const int error = allocate(file, 0, offset, length);
  if (error != ENOSPC && error != EDQUOT && error != EFBIG) return {};
  return system_failure(error, "cannot write").in(file.path());
}

void free_blocks(const File& file, uint64_t offset, uint64_t length) {
  allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}

Status write_back(const File& file) {
  if (::fdatasync(file.fd()) == 0) return {};
  return system_failure(errno, "cannot write").in(file.path());
}

}  // namespace memx::sys
