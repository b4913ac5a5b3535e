#include "core/sys/futex.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

namespace memx::sys {

void sleep_while_equal(const std::atomic<uint32_t>& word, uint32_t value) {
  ::syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}

void wake_sleepers(const std::atomic<uint32_t>& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void nap() {
  const int saved_errno = errno;
  const timespec moment{0, 20'000};
  ::syscall(SYS_nanosleep, &moment, nullptr);
  errno = saved_errno;
}

}  // namespace memx::sys
