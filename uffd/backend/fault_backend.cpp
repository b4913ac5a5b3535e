#include "uffd/backend/fault_backend.h"

#include "core/log.h"
#include "core/sys/mapping_limits.h"
#include "uffd/backend/signal_backend.h"
#include "uffd/backend/userfault_backend.h"

namespace memx {

Result<std::unique_ptr<FaultBackend>> FaultBackend::create(Settings::Faults choice) {
  using enum Settings::Faults;
  if (choice == kSignal || choice == kSignalCopy) return create_signal_backend(choice == kSignal);
  // userfaultfd needs a whole region to be writable, and signals only what is resident.
  if (const auto limit = sys::writable_limit(); limit && choice == kAuto) {
    log(LogLevel::kInfo, fmt::format("{} is set; using signals", limit->setting));
    return create_signal_backend(true);
  }
  Result<sys::Userfault> kernel = sys::Userfault::open();
  if (!kernel.ok() && choice == kAuto) {
    log(LogLevel::kInfo, fmt::format("{}; using signals", kernel.status().message()));
    return create_signal_backend(true);
  }
  if (!kernel.ok()) {
    return fail(kernel.status().code(), "{}; or unset MEMX_FAULTS", kernel.status().message());
  }
  if (choice == kMove && !kernel->can_move()) {
    return fail(ENOTSUP, "MEMX_FAULTS=uffd-move needs Linux 6.8 or later; unset it");
  }
  const bool moves = kernel->can_move() && choice != kCopy;
  return create_userfault_backend(*std::move(kernel), moves);
}

}  // namespace memx
