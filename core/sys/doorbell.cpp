#include "core/sys/doorbell.h"

#include <sys/eventfd.h>

namespace memx::sys {

Result<Doorbell> Doorbell::create() {
  Descriptor descriptor(::eventfd(0, EFD_CLOEXEC));
  if (!descriptor.valid()) return system_failure(errno, "cannot create an eventfd");
  return Doorbell(std::move(descriptor));
}

void Doorbell::ring() const { ::eventfd_write(fd(), 1); }

void Doorbell::wait() const {
  eventfd_t rings = 0;
  ::eventfd_read(fd(), &rings);
}

}  // namespace memx::sys
