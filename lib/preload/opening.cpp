// Opening a capsule for reading gives a stand-in for the file that it was built from.
#include <stdio_ext.h>

#include <cstdarg>
#include <cstring>
#include <utility>

#include "lib/preload/models.h"
#include "lib/preload/places.h"

namespace memx::preload {
namespace {

int reopen(int folder, const char* link, int& stand_in) {
  const int found = libc().openat(folder, link, O_PATH | O_CLOEXEC);
  if (found < 0) return errno;
  const int error = ask(&Services::reopen, found, &stand_in);
  ::close(found);
  return error;
}

/// `opened` is what the C library has made of the path. Gives 0 or an errno, or kNotOurs.
int find_stand_in(int folder, const char* path, int opened, int& stand_in) {
  // Only root can open a stand-in again.
  if (opened >= 0 && is_stand_in(opened)) return ask(&Services::reopen, opened, &stand_in);
  if (opened < 0 && errno == EACCES && leads_to_stand_in(folder, path)) {
    return reopen(folder, path, stand_in);
  }
  return ask_about(folder, path, opened >= 0 ? 0 : errno, &Services::open, &stand_in);
}

/// The stand-in takes the place of what the C library has opened, and so has the lowest number.
int settle(int stand_in, int opened, bool closes_at_exec) {
  if (opened < 0) {
    if (!closes_at_exec) ::fcntl(stand_in, F_SETFD, 0);
    return stand_in;
  }
  const int result = ::dup3(stand_in, opened, closes_at_exec ? O_CLOEXEC : 0);
  const KeepErrno keep_errno;
  ::close(stand_in);
  if (result < 0) ::close(opened);
  return result;
}

int open_file(int folder, const char* path, int flags, mode_t mode) {
  const int before = errno;
  const int opened = libc().openat(folder, path, flags, mode);
  if ((flags & (O_ACCMODE | O_CREAT | O_TRUNC | O_PATH | O_DIRECTORY)) != O_RDONLY) return opened;
  int stand_in = -1;
  const int error = find_stand_in(folder, path, opened, stand_in);
  if (error == kNotOurs) return opened;
  errno = before;
  if (error == 0) return settle(stand_in, opened, (flags & O_CLOEXEC) != 0);
  if (opened >= 0) ::close(opened);
  return refuse(error);
}

mode_t mode_in(va_list rest, int flags) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

bool only_reads(const char* mode) { return mode[0] == 'r' && std::strchr(mode, '+') == nullptr; }

int number_in(void* cookie) { return static_cast<int>(reinterpret_cast<intptr_t>(cookie)); }

// An ordinary stream reads by calls that stay inside the C library.
FILE* stream_over(int stand_in) {
  const cookie_io_functions_t calls = {
      .read = [](void* cookie, char* out,
                 size_t size) { return ::read(number_in(cookie), out, size); },
      .write = nullptr,
      .seek =
          [](void* cookie, off64_t* position, int origin) {
            *position = ::lseek(number_in(cookie), *position, origin);
            return *position < 0 ? -1 : 0;
          },
      .close = [](void* cookie) { return ::close(number_in(cookie)); }};
  FILE* stream = ::fopencookie(reinterpret_cast<void*>(intptr_t{stand_in}), "r", calls);
  // For fileno(), by which programs map what they have opened as a stream.
  if (stream != nullptr) stream->_fileno = stand_in;
  return stream;
}

/// While `stdin` is a stream over a stand-in.
constinit FILE* replaced_stdin = nullptr;

// A shell may have opened a capsule as standard input.
[[gnu::constructor]] void follow_standard_input() {
  if (FILE* stream = is_stand_in(STDIN_FILENO) ? stream_over(STDIN_FILENO) : nullptr) {
    replaced_stdin = std::exchange(stdin, stream);
  }
}

FILE* refuse_freopen(const char* path) {
  warn({path, ": freopen() cannot lead to or from a capsule; extract it, or use fopen()"});
  errno = ENOTSUP;
  return nullptr;
}

}  // namespace

extern "C" {

int run_open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = mode_in(rest, flags);
  va_end(rest);
  return open_file(AT_FDCWD, path, flags, mode);
}

int run_openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = mode_in(rest, flags);
  va_end(rest);
  return open_file(folder, path, flags, mode);
}

// With _FORTIFY_SOURCE, for calls without a mode.
int run_checked_open(const char* path, int flags) { return open_file(AT_FDCWD, path, flags, 0); }
int run_checked_openat(int folder, const char* path, int flags) {
  return open_file(folder, path, flags, 0);
}

FILE* run_fopen(const char* path, const char* mode) {
  const int before = errno;
  FILE* opened = libc().fopen(path, mode);
  if (!only_reads(mode)) return opened;
  int stand_in = -1;
  const int error =
      find_stand_in(AT_FDCWD, path, opened != nullptr ? ::fileno(opened) : -1, stand_in);
  if (error == kNotOurs) return opened;
  if (opened != nullptr) std::fclose(opened);
  errno = error != 0 ? error : before;
  if (error != 0) return nullptr;
  FILE* stream = stream_over(settle(stand_in, -1, std::strchr(mode, 'e') != nullptr));
  if (stream == nullptr) ::close(stand_in);
  return stream;
}

FILE* run_fdopen(int fd, const char* mode) {
  if (!is_stand_in(fd)) return libc().fdopen(fd, mode);
  if (only_reads(mode)) return stream_over(fd);
  errno = EINVAL;
  return nullptr;
}

// A stream cannot change how it reads, and must not give the capsule's own bytes.
FILE* run_freopen(const char* path, const char* mode, FILE* stream) {
  const bool is_over_stand_in = is_stand_in(stream->_fileno);
  if (is_over_stand_in && path == nullptr) {
    return only_reads(mode) ? stream : refuse_freopen("a stream");
  }
  struct stat facts{};
  if (only_reads(mode) && (leads_to_stand_in(AT_FDCWD, path) ||
                           ask_about(AT_FDCWD, path, 0, &Services::describe, &facts) != kNotOurs)) {
    return refuse_freopen(path);
  }
  // The C library's freopen() crashes on a stream from fopencookie().
  if (stream == stdin && replaced_stdin != nullptr) {
    ::__fpurge(stream);
    stream = stdin = std::exchange(replaced_stdin, nullptr);
  } else if (is_over_stand_in) {
    return refuse_freopen(path);
  }
  return libc().freopen(path, mode, stream);
}

}  // extern "C"

MEMX_STANDS_FOR(run_open, open);
MEMX_STANDS_FOR(run_open, open64);
MEMX_STANDS_FOR(run_openat, openat);
MEMX_STANDS_FOR(run_openat, openat64);
MEMX_STANDS_FOR(run_fopen, fopen);
MEMX_STANDS_FOR(run_fopen, fopen64);
MEMX_STANDS_FOR(run_fdopen, fdopen);
MEMX_STANDS_FOR(run_freopen, freopen);
MEMX_STANDS_FOR(run_freopen, freopen64);
// NOLINTBEGIN(bugprone-reserved-identifier): the C library's names.
MEMX_STANDS_FOR(run_checked_open, __open_2);
MEMX_STANDS_FOR(run_checked_open, __open64_2);
MEMX_STANDS_FOR(run_checked_openat, __openat_2);
MEMX_STANDS_FOR(run_checked_openat, __openat64_2);
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace memx::preload
