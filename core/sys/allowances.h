// What the kernel lets this process do. Nothing here changes anything.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace memx::sys {

/// Whether a system call can read the byte. Waits for its page if the kernel's faults are served.
bool kernel_can_read(const std::byte* address);

/// RLIMIT_MEMLOCK; none if there is no limit.
std::optional<uint64_t> locked_memory_limit();
/// Whether there is no such limit, or the process has the right to exceed it.
bool may_lock_without_limit();

}  // namespace memx::sys
