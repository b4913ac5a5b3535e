// Triggers on the kernel's pressure stall information.
#pragma once

#include <chrono>
#include <string>

#include "core/sys/descriptor.h"

namespace memx::sys {

/// Fires when some task stalls for `stall` within a `window`. Invalid if the kernel refuses.
Descriptor open_pressure_trigger(const std::string& path, std::chrono::microseconds stall,
                                 std::chrono::microseconds window);

enum class TriggerState { kQuiet, kFired, kGone };

/// Sleeps until the trigger fires or is gone, `wake_fd` is readable, a signal comes or `timeout`
/// passes. A negative descriptor is ignored, and a negative timeout never passes.
TriggerState poll_pressure_trigger(int trigger_fd, int wake_fd, std::chrono::milliseconds timeout);

}  // namespace memx::sys
