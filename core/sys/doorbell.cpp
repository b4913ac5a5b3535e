#include "core/sys/doorbell.h"

#include <sys/eventfd.h>
#include <sys/syscall.h>

namespace memx::sys {

Result<Doorbell> Doorbell::create() {
  Descriptor descriptor = Descriptor::from([] { return ::eventfd(0, EFD_CLOEXEC); });
  if (!descriptor.valid()) return system_failure(errno, "cannot create an eventfd");
  return Doorbell(std::move(descriptor));
}

// Not eventfd_write(), at which a thread can be cancelled.
void Doorbell::ring() const {
  constexpr eventfd_t kOnce = 1;
  ::syscall(SYS_write, int{descriptor_.get()}, &kOnce, sizeof kOnce);
}

}  // namespace memx::sys
