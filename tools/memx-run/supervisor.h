// Running the command, in place of this process or as its child.
#pragma once

#include <chrono>
#include <vector>

#include "core/status.h"

namespace memx::launcher {

/// If that fails, it says why and exits.
[[noreturn]] void become(const std::vector<std::string>& command);

struct Ending {
  /// As wait() gives it.
  int status;
  /// The kernel's count, for the largest of the command and the processes that it waited for.
  uint64_t peak_resident_bytes;
  std::chrono::nanoseconds duration;
};

/// Runs it as a child that has this process's terminal and gets its signals. Signals stay blocked.
Result<Ending> supervise(const std::vector<std::string>& command);

/// By the same exit code, or the same signal.
[[noreturn]] void end_like(const Ending& ending);

}  // namespace memx::launcher
