// SIGBUS for another thread, where the kernel cannot be asked to raise it.
#pragma once

#include <sys/types.h>

namespace memx::sys {

/// Returns once the thread has taken the signal, or has gone. One that ignores or blocks it, or is
/// inside a system call, would fault for ever: then the process ends by SIGBUS instead.
void send_bus_error(pid_t thread);

}  // namespace memx::sys
