// Memory that the application mapped itself.
#pragma once

#include "core/status.h"

namespace memx::sys {

/// munmap(), on the application's behalf.
Status unmap_foreign(void* address, size_t length);

}  // namespace memx::sys
