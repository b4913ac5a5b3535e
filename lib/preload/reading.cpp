// The kernel refuses to read a stand-in, so only a call that has failed needs a second look.
#include <algorithm>
#include <climits>
#include <cstdarg>
#include <span>

#include "lib/preload/copies.h"
#include "lib/preload/models.h"
#include "lib/preload/runtime.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the C library's.
extern "C" [[noreturn]] void __chk_fail();

namespace memx::preload {
namespace {

using Parts = std::span<const iovec>;

constexpr off_t kCurrentOffset = -1;
/// As the kernel's limit for one call.
constexpr size_t kLongestRead = 0x7ffff000;

bool was_refused(ssize_t result, int fd) { return result < 0 && errno == EBADF && is_stand_in(fd); }

ssize_t read_at(int fd, Parts parts, off_t offset) {
  size_t done = 0;
  for (const iovec& part : parts) {
    size_t size = std::min(part.iov_len, kLongestRead - done);
    const int error =
        ask(&Services::read, fd, offset + static_cast<off_t>(done), part.iov_base, &size);
    if (error != 0 && done == 0) return refuse(error == kNotOurs ? EBADF : error);
    if (error != 0) break;
    done += size;
    if (size < part.iov_len) break;
  }
  return static_cast<ssize_t>(done);
}

// Moving the position first gives each thread or process that shares it a range of its own.
ssize_t read_on(int fd, Parts parts) {
  size_t size = 0;
  for (const iovec& part : parts) size += std::min(part.iov_len, kLongestRead - size);
  const off_t end = libc().lseek(fd, static_cast<off_t>(size), SEEK_CUR);
  if (end < 0) return -1;
  const ssize_t count = read_at(fd, parts, end - static_cast<off_t>(size));
  if (const ssize_t unused = static_cast<ssize_t>(size) - std::max<ssize_t>(count, 0); unused > 0) {
    const KeepErrno keep_errno;
    libc().lseek(fd, -unused, SEEK_CUR);
  }
  return count;
}

/// `call()` is the C library's.
template <class Call>
ssize_t read_parts(int fd, const iovec* first, int count, off_t offset, const Call& call) {
  const int before = errno;
  ssize_t result = call();
  if (was_refused(result, fd)) [[unlikely]] {
    if (count < 0 || count > IOV_MAX) return refuse(EINVAL);
    errno = before;
    const Parts parts(first, count);
    result = offset == kCurrentOffset ? read_on(fd, parts) : read_at(fd, parts, offset);
  }
  if (result >= ssize_t{kLeastCopy}) note_copy(fd, first->iov_base, result);
  return result;
}

/// With that errno, programs fall back on reading and writing.
ssize_t or_unsupported(ssize_t result, int source, int error) {
  return was_refused(result, source) ? refuse(error) : result;
}

}  // namespace

extern "C" {

ssize_t run_read(int fd, void* out, size_t size) {
  const iovec part{out, size};
  return read_parts(fd, &part, 1, kCurrentOffset, [&] { return libc().read(fd, out, size); });
}

ssize_t run_pread(int fd, void* out, size_t size, off_t offset) {
  const iovec part{out, size};
  return read_parts(fd, &part, 1, offset, [&] { return libc().pread(fd, out, size, offset); });
}

ssize_t run_readv(int fd, const iovec* parts, int count) {
  return read_parts(fd, parts, count, kCurrentOffset,
                    [&] { return libc().readv(fd, parts, count); });
}

ssize_t run_preadv(int fd, const iovec* parts, int count, off_t offset) {
  return read_parts(fd, parts, count, offset,
                    [&] { return libc().preadv(fd, parts, count, offset); });
}

ssize_t run_preadv2(int fd, const iovec* parts, int count, off_t offset, int flags) {
  return read_parts(fd, parts, count, offset,
                    [&] { return libc().preadv2(fd, parts, count, offset, flags); });
}

// With _FORTIFY_SOURCE.
ssize_t run_checked_read(int fd, void* out, size_t size, size_t room) {
  if (size > room) __chk_fail();
  return run_read(fd, out, size);
}

ssize_t run_checked_pread(int fd, void* out, size_t size, off_t offset, size_t room) {
  if (size > room) __chk_fail();
  return run_pread(fd, out, size, offset);
}

size_t run_fread(void* out, size_t size, size_t count, FILE* stream) {
  const size_t done = libc().fread(out, size, count, stream);
  if (done * size >= kLeastCopy) note_copy(stream->_fileno, out, done * size);
  return done;
}

// The kernel's file is empty.
off_t run_lseek(int fd, off_t offset, int origin) {
  const bool needs_size = origin == SEEK_END || origin == SEEK_DATA || origin == SEEK_HOLE;
  if (!needs_size || !is_stand_in(fd)) return libc().lseek(fd, offset, origin);
  struct stat facts{};
  const int error = ask(&Services::describe_stand_in, fd, &facts);
  if (error != 0) return refuse(error == kNotOurs ? EBADF : error);
  if (origin == SEEK_END) {
    if (__builtin_add_overflow(offset, facts.st_size, &offset)) return refuse(EINVAL);
    return libc().lseek(fd, offset, SEEK_SET);
  }
  if (offset < 0 || offset >= facts.st_size) return refuse(ENXIO);
  return libc().lseek(fd, origin == SEEK_DATA ? offset : facts.st_size, SEEK_SET);
}

// C++ streams ask in this way how much is left.
int run_ioctl(int fd, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  const int result = libc().ioctl(fd, request, argument);
  if (result != 0 || request != FIONREAD || !is_stand_in(fd)) return result;
  struct stat facts{};
  if (::fstat(fd, &facts) != 0) return -1;
  const off_t left = facts.st_size - libc().lseek(fd, 0, SEEK_CUR);
  *static_cast<int*>(argument) = static_cast<int>(std::clamp<off_t>(left, 0, INT_MAX));
  return 0;
}

ssize_t run_sendfile(int target, int source, off_t* offset, size_t size) {
  return or_unsupported(libc().sendfile(target, source, offset, size), source, EINVAL);
}

ssize_t run_splice(int source, off64_t* from, int target, off64_t* to, size_t size,
                   unsigned flags) {
  return or_unsupported(libc().splice(source, from, target, to, size, flags), source, EINVAL);
}

ssize_t run_copy_file_range(int source, off64_t* from, int target, off64_t* to, size_t size,
                            unsigned flags) {
  return or_unsupported(libc().copy_file_range(source, from, target, to, size, flags), source,
                        EXDEV);
}

}  // extern "C"

MEMX_STANDS_FOR(run_read, read);
MEMX_STANDS_FOR(run_pread, pread);
MEMX_STANDS_FOR(run_pread, pread64);
MEMX_STANDS_FOR(run_readv, readv);
MEMX_STANDS_FOR(run_preadv, preadv);
MEMX_STANDS_FOR(run_preadv, preadv64);
MEMX_STANDS_FOR(run_preadv2, preadv2);
MEMX_STANDS_FOR(run_preadv2, preadv64v2);
MEMX_STANDS_FOR(run_fread, fread);
MEMX_STANDS_FOR(run_lseek, lseek);
MEMX_STANDS_FOR(run_lseek, lseek64);
MEMX_STANDS_FOR(run_ioctl, ioctl);
MEMX_STANDS_FOR(run_sendfile, sendfile);
MEMX_STANDS_FOR(run_sendfile, sendfile64);
MEMX_STANDS_FOR(run_splice, splice);
MEMX_STANDS_FOR(run_copy_file_range, copy_file_range);
// NOLINTBEGIN(bugprone-reserved-identifier): the C library's names.
MEMX_STANDS_FOR(run_checked_read, __read_chk);
MEMX_STANDS_FOR(run_checked_pread, __pread_chk);
MEMX_STANDS_FOR(run_checked_pread, __pread64_chk);
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace memx::preload
