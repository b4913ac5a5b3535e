// Which signals the threads of this process block.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace memx::sys {

/// As /proc shows them.
struct ThreadSignals {
  /// None if the thread has gone, or there is no /proc.
  static std::optional<ThreadSignals> of(pid_t thread);

  bool is_pending(int number) const { return (pending >> (number - 1) & 1) != 0; }
  bool is_blocked(int number) const { return (blocked >> (number - 1) & 1) != 0; }

  uint64_t pending, blocked;
};

/// Unblocks SIGSEGV on this thread.
void unblock_faults();

/// Unblocks SIGSEGV on every thread that blocks it. As at a setuid(), a wait of theirs may end with
/// EINTR. For one thread at a time.
void unblock_faults_everywhere();

}  // namespace memx::sys
