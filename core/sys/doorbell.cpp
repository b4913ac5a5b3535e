#include "core/sys/doorbell.h"

#include <sys/eventfd.h>
#include <sys/syscall.h>

namespace memx::sys {

Result<Doorbell> Doorbell::create() {
  Descriptor descriptor(::eventfd(0, EFD_CLOEXEC));
  if (!descriptor.valid()) return system_failure(errno, "cannot create an eventfd");
  return Doorbell(std::move(descriptor));
}

// Not eventfd_write(), at which a thread can be cancelled.
void Doorbell::ring() const {
  constexpr eventfd_t kOnce = 1;
  ::syscall(SYS_write, fd(), &kOnce, sizeof kOnce);
}

void Doorbell::wait() const {
  eventfd_t rings = 0;
  ::eventfd_read(fd(), &rings);
}

}  // namespace memx::sys
