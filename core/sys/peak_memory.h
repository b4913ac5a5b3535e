// The most memory that the process has had resident, as the kernel counts it (VmHWM).
#pragma once

#include "core/status.h"

namespace memx::sys {

/// In bytes. Unlike getrusage() it leaves out what the process used before exec.
Result<uint64_t> peak_memory();

/// Lowers the peak to what is resident now.
Status reset_peak_memory();

}  // namespace memx::sys
