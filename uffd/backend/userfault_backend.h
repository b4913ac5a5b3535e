#pragma once

#include "uffd/backend/fault_backend.h"

namespace memx {

Result<std::unique_ptr<FaultBackend>> create_userfault_backend(sys::Userfault kernel, bool moves);

}  // namespace memx
