#include "core/sys/allowances.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "core/sys/descriptor.h"

namespace memx::sys {

UserfaultAccess userfault_access() {
  if (Descriptor(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC))).valid()) {
    return UserfaultAccess::kFull;
  }
  constexpr unsigned long kDeviceNewIoctl = _IO(0xAA, 0x00);
  const Descriptor device(::open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
  const bool opens =
      device.valid() && Descriptor(::ioctl(device.get(), kDeviceNewIoctl, O_CLOEXEC)).valid();
  return opens ? UserfaultAccess::kDevice : UserfaultAccess::kUserModeOnly;
}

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
