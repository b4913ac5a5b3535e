#pragma once

#include "core/sys/descriptor.h"

namespace memx {

/// Has an urgent event whenever tasks stall for memory, in the process's cgroup or else on the
/// machine. Not valid where neither can be watched, as in many containers.
sys::Descriptor open_pressure_watch();

}  // namespace memx
