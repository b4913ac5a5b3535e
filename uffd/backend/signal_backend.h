// Paging with SIGSEGV, mprotect and mremap, for where userfaultfd is refused.
#pragma once

#include "uffd/backend/fault_backend.h"

namespace memx {

/// Unless `tuned`, it uses only what every kernel and gVisor have.
Result<std::unique_ptr<FaultBackend>> create_signal_backend(bool tuned);

}  // namespace memx
