#include "core/sys/allowances.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "core/sys/descriptor.h"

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

}  // namespace memx::sys
