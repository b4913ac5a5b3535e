// SIGBUS for another thread, where the kernel cannot be asked to raise it.
#pragma once

#include <sys/types.h>

#include <functional>

namespace memx::sys {

/// Returns once the thread has taken the signal, or has gone. One that ignores or blocks it, or is
/// inside a system call, would fault for ever: then the process ends by SIGBUS instead.
void send_bus_error(pid_t thread);

/// The same with an address, for a thread that may go on. If it is slow to take the signal,
/// `fail_its_call` is run once. Without /proc, a program that has a handler is trusted to take it.
void interrupt_access(pid_t thread, void* address, const std::function<void()>& fail_its_call);

}  // namespace memx::sys
