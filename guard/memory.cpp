// Advice, locks and changes of mapping. The kernel must not apply them to managed memory: the pager
// does what they mean, or they fail.
#include <pthread.h>
#include <sys/mman.h>

#include <cstdarg>
#include <cstring>

#include "core/fork_lock.h"
#include "core/sys/allowances.h"
#include "core/sys/memory.h"
#include "guard/program_mappings.h"
#include "guard/wrappers.h"

namespace memx::guard {
namespace {

// Newer than the headers of some supported systems.
constexpr int kPopulateRead = 22, kPopulateWrite = 23, kDontNeedLocked = 24;

constinit std::atomic<FindPager> the_finder = nullptr;
constinit std::atomic<ProgramMappings*> the_mappings = nullptr;

/// None of these calls is a cancellation point, but the pager's waits are.
class NoCancel {
 public:
  NoCancel() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancel(const NoCancel&) = delete;
  ~NoCancel() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

/// Runs `request(pager)`, which returns an errno or 0, as an exported call would. Returns 0 or -1.
template <class Request>
int ask_pager(const Request& request) try {
  if (is_unhooked_child()) return refuse(ENOMEM);
  const NoCancel no_cancel;
  const NoFork no_fork;
  const Result<Pager*> pager = the_finder.load()();
  const int error = pager.ok() ? request(**pager) : ENOMEM;
  return error == 0 ? 0 : refuse(error);
} catch (const std::bad_alloc&) {
  return refuse(ENOMEM);
}

bool overlaps_managed(const void* address, size_t size) {
  return size > 0 && Space::all.find(address, size) != nullptr;
}

/// Runs `request(space, offset)` for a range that overlaps managed memory. One that reaches out of
/// its space is ENOMEM, as one that is partly unmapped.
template <class Request>
int ask_space(const void* address, size_t size, const Request& request) {
  return ask_pager([&](Pager&) {
    Space* space = Space::all.find(address);
    if (space == nullptr) return ENOMEM;
    const auto offset = static_cast<size_t>(static_cast<const std::byte*>(address) - space->data());
    return size > space->size() - offset ? ENOMEM : request(*space, offset);
  });
}

MutableBytes whole_pages(void* address, size_t size) {
  return {static_cast<std::byte*>(address), round_up(size, sys::kernel_page_size())};
}

/// Runs `request(mappings, range)`. Returns 0 or -1; nothing unless the program has mapped it.
template <class Request>
std::optional<int> ask_mappings(void* address, size_t size, const Request& request) {
  ProgramMappings* mappings = the_mappings;
  if (mappings == nullptr) return std::nullopt;
  if (reinterpret_cast<uintptr_t>(address) % sys::kernel_page_size() != 0) return refuse(EINVAL);
  std::optional<int> error = 0;
  const int result = ask_pager([&](Pager&) {
    error = request(*mappings, whole_pages(address, size));
    return error.value_or(0);
  });
  return error ? std::optional(result) : std::nullopt;
}

int forget(Space& space, size_t offset, size_t size) {
  if (!space.writable()) {
    space.sleep(PageRange::covering(offset, size), Space::Depth::kDisk);
    return 0;
  }
  // This undoes the program's writes, which only one who has mapped the file would expect.
  if (!space.is_heap()) {
    ProgramMappings* mappings = the_mappings;
    if (mappings == nullptr) return EINVAL;
    return mappings->revert(whole_pages(space.data() + offset, size)).value_or(EINVAL);
  }
  const size_t end = round_up(offset + size, sys::kernel_page_size());
  const size_t first_whole = std::min<size_t>(round_up(offset, kPageSize), end);
  const size_t end_of_whole = std::max<size_t>(round_down(end, kPageSize), first_whole);
  const Status zeroed =
      space.zero({first_whole / kPageSize, (end_of_whole - first_whole) / kPageSize});
  if (!zeroed.ok()) return zeroed.code();
  std::memset(space.data() + offset, 0, first_whole - offset);
  std::memset(space.data() + end_of_whole, 0, end - end_of_whole);
  return 0;
}

int advise(Space& space, size_t offset, size_t size, int advice) {
  if (offset % sys::kernel_page_size() != 0) return EINVAL;
  switch (advice) {
    case MADV_DONTNEED:
    case kDontNeedLocked:
      return forget(space, offset, size);
    case MADV_WILLNEED:
      space.prefetch(PageRange::covering(offset, size));
      return 0;
    case kPopulateWrite:
      if (!space.writable()) return EINVAL;
      [[fallthrough]];
    case kPopulateRead:
      return space.restore(PageRange::covering(offset, size)).ok() ? 0 : EFAULT;
    case MADV_FREE:
      return space.is_heap() ? 0 : EINVAL;
    // Hints, on matters that the pager decides.
    case MADV_NORMAL:
    case MADV_RANDOM:
    case MADV_SEQUENTIAL:
    case MADV_COLD:
    case MADV_PAGEOUT:
    case MADV_HUGEPAGE:
    case MADV_NOHUGEPAGE:
    case MADV_MERGEABLE:
    case MADV_UNMERGEABLE:
    case MADV_DONTDUMP:
    case MADV_DODUMP:
    // RDMA libraries ask for these around each registration, and give up if they fail.
    case MADV_DONTFORK:
    case MADV_DOFORK:
      return 0;
    default:
      return EINVAL;
  }
}

int guarded_madvise(void* address, size_t size, int advice) {
  if (!overlaps_managed(address, size)) return pass_on<guarded_madvise>(address, size, advice);
  return ask_space(address, size, [&](Space& space, size_t offset) {
    return advise(space, offset, size, advice);
  });
}

// Its numbers are those of madvise, but its DONTNEED changes nothing.
int guarded_posix_madvise(void* address, size_t size, int advice) {
  if (advice == POSIX_MADV_DONTNEED || !overlaps_managed(address, size)) {
    return pass_on<guarded_posix_madvise>(address, size, advice);
  }
  return guarded_madvise(address, size, advice) == 0 ? 0 : errno;
}

/// mlock; with flags, mlock2.
template <class... Flags>
int guarded_mlock(const void* address, size_t size, Flags... flags) {
  if (!overlaps_managed(address, size)) {
    return pass_on<guarded_mlock<Flags...>>(address, size, flags...);
  }
  return ask_space(address, size, [&](Space& space, size_t offset) {
    return space.lock(PageRange::covering(offset, size)).ok() ? 0 : ENOMEM;
  });
}

int guarded_munlock(const void* address, size_t size) {
  if (!overlaps_managed(address, size)) return pass_on<guarded_munlock>(address, size);
  return ask_space(address, size, [&](Space& space, size_t offset) {
    space.unlock(PageRange::covering(offset, size));
    return 0;
  });
}

int guarded_mlockall(int flags) {
  return ask_pager([&](Pager& pager) {
    // memx's own mappings would be refused before it could unlock them.
    if ((flags & MCL_FUTURE) != 0 && !sys::may_lock_without_limit()) return ENOMEM;
    if ((flags & MCL_CURRENT) == 0) return pass_on<guarded_mlockall>(flags) == 0 ? 0 : errno;
    int error = 0;
    // Filling what is mapped now would fill every address that memx has reserved.
    pager.stay_unlocked_through([&] {
      if (pass_on<guarded_mlockall>(flags | MCL_ONFAULT) != 0) error = errno;
      // Later mappings are filled at once, as asked.
      if (error == 0 && flags == (MCL_CURRENT | MCL_FUTURE)) pass_on<guarded_mlockall>(MCL_FUTURE);
    });
    return error;
  });
}

int guarded_munlockall() {
  ask_pager([](Pager& pager) {
    pager.unlock_spaces();
    return 0;
  });
  return pass_on<guarded_munlockall>();
}

// The rest fail with EPERM, as on memory that mseal() has sealed, unless the program has mapped
// the memory itself.

int guarded_munmap(void* address, size_t size) {
  if (!overlaps_managed(address, size)) return pass_on<guarded_munmap>(address, size);
  const auto result = ask_mappings(address, size, std::mem_fn(&ProgramMappings::unmap));
  return result ? *result : refuse(EPERM);
}

int guarded_mprotect(void* address, size_t size, int protection) {
  const Space* space = size > 0 ? Space::all.find(address, size) : nullptr;
  if (space == nullptr) return pass_on<guarded_mprotect>(address, size, protection);
  const auto protect = [&](ProgramMappings& mappings, MutableBytes range) {
    return mappings.protect(range, protection);
  };
  if (const auto result = ask_mappings(address, size, protect)) return *result;
  return protection == (space->writable() ? PROT_READ | PROT_WRITE : PROT_READ) ? 0 : refuse(EPERM);
}

void* refuse_mapping() {
  errno = EPERM;
  return MAP_FAILED;
}

template <bool k64>
void* guarded_mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  if ((flags & MAP_FIXED) != 0 && overlaps_managed(address, size)) return refuse_mapping();
  return pass_on<guarded_mmap<k64>>(address, size, protection, flags, fd, offset);
}

void* guarded_mremap(void* address, size_t size, size_t new_size, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void* const target =
      (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  const bool replaces = (flags & MREMAP_FIXED) != 0 && overlaps_managed(target, new_size);
  if (!replaces && !overlaps_managed(address, size)) {
    return pass_on<guarded_mremap>(address, size, new_size, flags, target);
  }
  if ((flags & ~MREMAP_MAYMOVE) != 0) return refuse_mapping();
  void* resized = MAP_FAILED;
  const auto resize = [&](ProgramMappings& mappings, MutableBytes range) {
    const std::optional<int> error = mappings.resize(range, new_size, flags != 0);
    if (error == 0) resized = range.data();
    return error;
  };
  return ask_mappings(address, size, resize) ? resized : refuse_mapping();
}

}  // namespace

void defer_to(ProgramMappings& mappings) { the_mappings = &mappings; }

Hooks memory_hooks(FindPager find_pager) {
  the_finder = find_pager;
  return {hook<guarded_madvise>("madvise"),       hook<guarded_posix_madvise>("posix_madvise"),
          hook<guarded_mlock<>>("mlock"),         hook<guarded_mlock<unsigned>>("mlock2"),
          hook<guarded_munlock>("munlock"),       hook<guarded_mlockall>("mlockall"),
          hook<guarded_munlockall>("munlockall"), hook<guarded_munmap>("munmap"),
          hook<guarded_mprotect>("mprotect"),     hook<guarded_mmap<false>>("mmap"),
          hook<guarded_mmap<true>>("mmap64"),     hook<guarded_mremap>("mremap")};
}

}  // namespace memx::guard
