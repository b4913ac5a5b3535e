// libmemx_preload.so takes the place of the C library's calls that open, examine, read and map
// files. It is in every process under memx-run, so it needs nothing else, not even the C++ library:
// a program may bring a later one, which it would not get if ours had been loaded first.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

/// Gives a wrapper, which has C linkage, one of the C library's names. The wrapper's own name keeps
/// it apart from that declaration, with its redirections and its promises about null.
// NOLINTBEGIN(bugprone-macro-parentheses): these are names.
#define MEMX_STANDS_FOR(wrapper, name) \
  extern "C" [[gnu::alias(#wrapper),   \
               gnu::visibility("default")]] decltype(wrapper) exported_##name __asm__(#name)

// clang-format off
#define MEMX_FOR_EACH_LIBC_CALL(X) \
  X(closedir) X(copy_file_range) X(faccessat) X(fdopen) X(fopen) X(fork) X(fread) X(freopen) \
  X(fstat) X(fstatat) X(ioctl) X(lseek) X(madvise) X(mmap) X(mprotect) X(mremap) X(munmap) \
  X(openat) X(opendir) X(posix_fadvise) X(pread) X(preadv) X(preadv2) X(read) X(readahead) \
  X(readdir) X(readv) X(realpath) X(rewinddir) X(sendfile) X(splice) X(statx)
// clang-format on

namespace memx::preload {

static_assert(sizeof(void*) == 8, "the names that end in 64 are taken to be the same calls");

/// The definitions that come after ours. memx-run puts this library last among those that are
/// preloaded, so a call may be passed on in its most general form.
struct Libc {
#define MEMX_DECLARE(name) decltype(&::name) name;
  MEMX_FOR_EACH_LIBC_CALL(MEMX_DECLARE)
#undef MEMX_DECLARE
};
// NOLINTEND(bugprone-macro-parentheses)

const Libc& libc();

/// Sets errno, and returns -1.
inline int refuse(int error) {
  errno = error;
  return -1;
}

/// For what memx does beside a call of the program's.
class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  ~KeepErrno() { errno = saved_; }

 private:
  const int saved_ = errno;
};

}  // namespace memx::preload
