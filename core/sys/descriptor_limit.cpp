#include "core/sys/descriptor_limit.h"

#include <sys/resource.h>

#include <algorithm>

namespace memx::sys {

void keep_descriptors_spare(int newest) {
  constexpr rlim_t kSpare = 512;
  // The kernel gives out the lowest free number, so few below `newest` are free.
  const rlim_t wanted = static_cast<rlim_t>(newest) + kSpare;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(limit.rlim_max, wanted + kSpare);
  // A refusal shows as EMFILE, where the caller can explain it.
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace memx::sys
