#include "core/sys/allowances.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "core/sys/descriptor.h"
#include "core/sys/memory.h"

namespace memx::sys {

bool kernel_can_read(const std::byte* address) {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) return false;
  const Descriptor reading(ends[0]);
  const Descriptor writing(ends[1]);
  return ::write(writing.get(), address, 1) == 1;
}

std::optional<uint64_t> locked_memory_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return limit.rlim_cur;
}

// Only trying tells: the capability does not count inside a user namespace.
bool may_lock_without_limit() {
  const std::optional<uint64_t> limit = locked_memory_limit();
  if (!limit) return true;
  const Result<Mapping> more = Mapping::create(*limit + kernel_page_size());
  return more.ok() && ::mlock2(more->data(), more->size(), MLOCK_ONFAULT) == 0;
}

}  // namespace memx::sys
