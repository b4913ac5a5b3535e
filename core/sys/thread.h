#pragma once

#include <csignal>
#include <functional>
#include <thread>

#include "core/status.h"

namespace memx::sys {

/// On this thread. Returns its mask as it was.
sigset_t block_asynchronous_signals();

/// Starts a named thread with asynchronous signals blocked: an application's handler that ran on
/// it could touch managed memory and wait for the very thread it had interrupted. `body` has no
/// caller to throw to, so it runs under a MustFinish.
Result<std::thread> start_thread(const char* name, std::function<void()> body);

/// Async-signal-safe.
pid_t process_id();
pid_t thread_id();

/// The cores this process may run on. Work is sized by usable_cores(), which knows of quotas.
unsigned allowed_cores();

}  // namespace memx::sys
