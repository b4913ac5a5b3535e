#include "core/sys/writers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <csignal>

namespace memx::sys {
namespace {

bool is_local(int fd) {
  constexpr uint32_t kZfs = 0x2FC12FC1;
  constexpr std::array<uint32_t, 7> kLocal = {EXT4_SUPER_MAGIC,
                                              XFS_SUPER_MAGIC,
                                              BTRFS_SUPER_MAGIC,
                                              F2FS_SUPER_MAGIC,
                                              TMPFS_MAGIC,
                                              OVERLAYFS_SUPER_MAGIC,
                                              kZfs};
  struct statfs facts{};
  return ::fstatfs(fd, &facts) == 0 &&
         std::ranges::count(kLocal, static_cast<uint32_t>(facts.f_type)) > 0;
}

// A lease and its signal belong to the open file, and forked processes share the model's.
Descriptor open_again(int fd) {
  Descriptor own = Descriptor::open(fmt::format("/proc/self/fd/{}", fd).c_str(), O_RDONLY);
  own.drop_mark();
  return own;
}

}  // namespace

// A read lease is refused while there is a writer.
Writers writers_of(const File& file) {
  const Descriptor own = open_again(file.fd());
  // One who opens the file during the lease raises a signal here, and SIGIO would be fatal.
  if (!own.valid() || !is_local(own.get()) || ::fcntl(own.get(), F_SETSIG, SIGURG) != 0) {
    return Writers::kUnknown;
  }
  if (::fcntl(own.get(), F_SETLEASE, F_RDLCK) != 0) {
    return errno == EAGAIN ? Writers::kSome : Writers::kUnknown;
  }
  ::fcntl(own.get(), F_SETLEASE, F_UNLCK);
  return Writers::kNone;
}

}  // namespace memx::sys
