// Triggers on the kernel's pressure stall information.
#pragma once

#include <chrono>
#include <string>

#include "core/sys/descriptor.h"

namespace memx::sys {

/// Fires when some task stalls for `stall` within a `window`. Invalid if the kernel refuses.
Descriptor open_pressure_trigger(const std::string& path, std::chrono::microseconds stall,
                                 std::chrono::microseconds window);

}  // namespace memx::sys
