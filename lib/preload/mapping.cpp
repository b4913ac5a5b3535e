// A mapping of a model becomes managed memory. From then on the guard stands in front of these
// wrappers, and sees to unmapping and advice.
#include <dlfcn.h>

#include <cstdarg>

#include "lib/preload/models.h"
#include "lib/preload/runtime.h"

namespace memx::preload {
namespace {

FileKind kind_for_program(int fd) {
  if (InsideMemx::now()) return FileKind::kOther;
  // Looking at the file reads it, at which a thread could be cancelled.
  const InsideMemx inside;
  struct stat facts{};
  return kind_of(fd, facts);
}

/// If not, the kernel has the right errno for it.
bool can_succeed(size_t size, int protection, int flags, int fd, off_t offset) {
  const int type = flags & MAP_TYPE;
  const bool is_shared = type == MAP_SHARED || type == MAP_SHARED_VALIDATE;
  if (size == 0 || offset < 0 || offset % ::getpagesize() != 0) return false;
  if ((!is_shared && type != MAP_PRIVATE) || (flags & (MAP_HUGETLB | MAP_SYNC)) != 0) return false;
  const int access = ::fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH);
  if (access == O_RDWR) return true;
  const bool can_read = access == O_RDONLY || access == O_ACCMODE;
  return can_read && !(is_shared && (protection & PROT_WRITE) != 0);
}

/// The guard is installed with the first mapping, and misses a call through an address that dlsym()
/// gave out before, as ctypes keeps them. That would take managed memory from under the pager.
template <class Call>
Call* guard_or(Call* next, const char* name, const void* address, size_t size, const void* caller) {
  const Services* services = loaded_services();
  if (services == nullptr || !services->has_missed_guard(address, size, caller)) return next;
  void* const current = ::dlsym(RTLD_DEFAULT, name);
  // Unless the guard is off, that is its wrapper, and so is memx's own code.
  return services->has_missed_guard(address, size, current) ? next
                                                            : reinterpret_cast<Call*>(current);
}

}  // namespace

extern "C" {

void* run_mmap(void* hint, size_t size, int protection, int flags, int fd, off_t offset) {
  if ((flags & MAP_FIXED) != 0) {
    const auto call = guard_or(libc().mmap, "mmap", hint, size, __builtin_return_address(0));
    if (call != libc().mmap) return call(hint, size, protection, flags, fd, offset);
  }
  const FileKind kind = (flags & MAP_ANONYMOUS) != 0 ? FileKind::kOther : kind_for_program(fd);
  if (kind != FileKind::kOther && !may_share_parents_memory() &&
      can_succeed(size, protection, flags, fd, offset)) {
    const run::MapRequest request{size, protection, flags, fd, offset, kind == FileKind::kNamed};
    void* address = nullptr;
    const int error = ask(&Services::map, request, &address);
    if (error == 0) return address;
    if (error != kNotOurs) {
      errno = error;
      return MAP_FAILED;
    }
  }
  return libc().mmap(hint, size, protection, flags, fd, offset);
}

int run_munmap(void* address, size_t size) {
  return guard_or(libc().munmap, "munmap", address, size, __builtin_return_address(0))(address,
                                                                                       size);
}

int run_mprotect(void* address, size_t size, int protection) {
  return guard_or(libc().mprotect, "mprotect", address, size, __builtin_return_address(0))(
      address, size, protection);
}

int run_madvise(void* address, size_t size, int advice) {
  return guard_or(libc().madvise, "madvise", address, size, __builtin_return_address(0))(
      address, size, advice);
}

void* run_mremap(void* address, size_t size, size_t new_size, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void* const target =
      (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return guard_or(libc().mremap, "mremap", address, size, __builtin_return_address(0))(
      address, size, new_size, flags, target);
}

// These two would fill the page cache with a copy that the pager never reads.

int run_posix_fadvise(int fd, off_t offset, off_t size, int advice) {
  if (advice == POSIX_FADV_WILLNEED && kind_for_program(fd) != FileKind::kOther) return 0;
  return libc().posix_fadvise(fd, offset, size, advice);
}

ssize_t run_readahead(int fd, off64_t offset, size_t size) {
  return kind_for_program(fd) != FileKind::kOther ? 0 : libc().readahead(fd, offset, size);
}

}  // extern "C"

MEMX_STANDS_FOR(run_mmap, mmap);
MEMX_STANDS_FOR(run_mmap, mmap64);
MEMX_STANDS_FOR(run_munmap, munmap);
MEMX_STANDS_FOR(run_mprotect, mprotect);
MEMX_STANDS_FOR(run_madvise, madvise);
MEMX_STANDS_FOR(run_mremap, mremap);
MEMX_STANDS_FOR(run_posix_fadvise, posix_fadvise);
MEMX_STANDS_FOR(run_posix_fadvise, posix_fadvise64);
MEMX_STANDS_FOR(run_readahead, readahead);

}  // namespace memx::preload
