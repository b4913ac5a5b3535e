// What stat() and its kin say of a capsule is what they would say of the file that it stands for.
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>

#include "lib/preload/models.h"
#include "lib/preload/places.h"

namespace memx::preload {
namespace {

/// `result` is that of the C library's call, and `facts` has what that found.
int correct(int folder, const char* path, int result, struct stat& facts) {
  if (result == 0 && !S_ISREG(facts.st_mode)) return kNotOurs;
  if (result != 0) return ask_about(folder, path, errno, &Services::describe, &facts);
  if (!run::is_stand_in(facts)) {
    // A capsule that is damaged or half written is still there, to be listed, replaced or removed.
    return ask_about(folder, path, 0, &Services::describe, &facts) == 0 ? 0 : kNotOurs;
  }
  if (path == nullptr || *path == '\0') return ask(&Services::describe_stand_in, folder, &facts);
  const int fd = libc().openat(folder, path, O_PATH | O_CLOEXEC);
  if (fd < 0) return errno;
  const int error = ask(&Services::describe_stand_in, fd, &facts);
  ::close(fd);
  return error;
}

int answer(int result, int error) {
  if (error == kNotOurs) return result;
  return error == 0 ? 0 : refuse(error);
}

struct statx extended(const struct stat& facts) {
  const auto time = [](timespec of) {
    statx_timestamp converted{};
    converted.tv_sec = of.tv_sec;
    converted.tv_nsec = static_cast<uint32_t>(of.tv_nsec);
    return converted;
  };
  struct statx out{};
  out.stx_mask = STATX_BASIC_STATS;
  out.stx_blksize = static_cast<uint32_t>(facts.st_blksize);
  out.stx_nlink = static_cast<uint32_t>(facts.st_nlink);
  out.stx_uid = facts.st_uid;
  out.stx_gid = facts.st_gid;
  out.stx_mode = static_cast<uint16_t>(facts.st_mode);
  out.stx_ino = facts.st_ino;
  out.stx_size = facts.st_size;
  out.stx_blocks = facts.st_blocks;
  out.stx_atime = time(facts.st_atim);
  out.stx_ctime = time(facts.st_ctim);
  out.stx_mtime = time(facts.st_mtim);
  out.stx_dev_major = major(facts.st_dev);
  out.stx_dev_minor = minor(facts.st_dev);
  return out;
}

int resolve_place(const Place& place, char* out, char*& resolved) {
  struct stat facts{};
  if (const int error = ask(&Services::describe, place, &facts); error != 0) return error;
  std::array<char, PATH_MAX> whole;
  if (libc().realpath(place.capsule, whole.data()) == nullptr) return errno;
  char* end = place.is_beside ? std::strrchr(whole.data(), '/') + 1 : std::strchr(whole.data(), 0);
  const size_t added = std::strlen(place.inside) + 1;
  if (added > static_cast<size_t>(whole.end() - end)) return ENAMETOOLONG;
  end = std::copy_n(place.inside, added, end);
  resolved = out != nullptr ? out : static_cast<char*>(std::malloc(end - whole.data()));
  if (resolved == nullptr) return ENOMEM;
  std::copy(whole.data(), end, resolved);
  return 0;
}

}  // namespace

extern "C" {

int run_fstatat(int folder, const char* path, struct stat* facts, int flags) {
  const int result = libc().fstatat(folder, path, facts, flags);
  return answer(result, correct(folder, path, result, *facts));
}

int run_fstat(int fd, struct stat* facts) {
  const int result = libc().fstat(fd, facts);
  return result == 0 ? answer(0, correct(fd, nullptr, 0, *facts)) : result;
}

int run_stat(const char* path, struct stat* facts) { return run_fstatat(AT_FDCWD, path, facts, 0); }
int run_lstat(const char* path, struct stat* facts) {
  return run_fstatat(AT_FDCWD, path, facts, AT_SYMLINK_NOFOLLOW);
}

// Before glibc 2.33, which most wheels are built for, these began with the struct's version.
int run_old_fstatat(int, int folder, const char* path, struct stat* facts, int flags) {
  return run_fstatat(folder, path, facts, flags);
}
int run_old_fstat(int, int fd, struct stat* facts) { return run_fstat(fd, facts); }
int run_old_stat(int, const char* path, struct stat* facts) { return run_stat(path, facts); }
int run_old_lstat(int, const char* path, struct stat* facts) { return run_lstat(path, facts); }

int run_statx(int folder, const char* path, int flags, unsigned mask, struct statx* out) {
  const int result =
      libc().statx(folder, path, flags, mask | STATX_TYPE | STATX_MODE | STATX_NLINK, out);
  struct stat facts{};
  if (result == 0) {
    facts.st_mode = out->stx_mode;
    facts.st_nlink = out->stx_nlink;
  }
  const int error = correct(folder, path, result, facts);
  if (error == 0) *out = extended(facts);
  return answer(result, error);
}

int run_faccessat(int folder, const char* path, int mode, int flags) {
  const int result = libc().faccessat(folder, path, mode, flags);
  if (result == 0) return 0;
  if (errno == EACCES && mode == R_OK && leads_to_stand_in(folder, path)) return 0;
  struct stat facts{};
  const int error = ask_about(folder, path, errno, &Services::describe, &facts);
  if (error != 0) return answer(result, error);
  const int allowed = S_ISDIR(facts.st_mode) ? R_OK | X_OK : R_OK;
  return (mode & ~allowed) == 0 ? 0 : refuse(EACCES);
}

int run_access(const char* path, int mode) { return run_faccessat(AT_FDCWD, path, mode, 0); }
int run_eaccess(const char* path, int mode) {
  return run_faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}

char* run_realpath(const char* path, char* out) {
  // Before glibc 2.36, dlsym() finds the old version of realpath(), which takes no null.
  char* resolved = out != nullptr ? libc().realpath(path, out) : ::canonicalize_file_name(path);
  if (resolved != nullptr || !may_lead_to_capsule(path, errno)) return resolved;
  const int error = use_place(AT_FDCWD, path, errno,
                              [&](const Place& at) { return resolve_place(at, out, resolved); });
  if (error > 0) errno = error;
  return resolved;
}

}  // extern "C"

MEMX_STANDS_FOR(run_fstatat, fstatat);
MEMX_STANDS_FOR(run_fstatat, fstatat64);
MEMX_STANDS_FOR(run_fstat, fstat);
MEMX_STANDS_FOR(run_fstat, fstat64);
MEMX_STANDS_FOR(run_stat, stat);
MEMX_STANDS_FOR(run_stat, stat64);
MEMX_STANDS_FOR(run_lstat, lstat);
MEMX_STANDS_FOR(run_lstat, lstat64);
MEMX_STANDS_FOR(run_statx, statx);
MEMX_STANDS_FOR(run_faccessat, faccessat);
MEMX_STANDS_FOR(run_access, access);
MEMX_STANDS_FOR(run_eaccess, eaccess);
MEMX_STANDS_FOR(run_eaccess, euidaccess);
MEMX_STANDS_FOR(run_realpath, realpath);
// NOLINTBEGIN(bugprone-reserved-identifier): the C library's names.
MEMX_STANDS_FOR(run_old_fstatat, __fxstatat);
MEMX_STANDS_FOR(run_old_fstatat, __fxstatat64);
MEMX_STANDS_FOR(run_old_fstat, __fxstat);
MEMX_STANDS_FOR(run_old_fstat, __fxstat64);
MEMX_STANDS_FOR(run_old_stat, __xstat);
MEMX_STANDS_FOR(run_old_stat, __xstat64);
MEMX_STANDS_FOR(run_old_lstat, __lxstat);
MEMX_STANDS_FOR(run_old_lstat, __lxstat64);
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace memx::preload
