// The process's SIGSEGV handler, shared with whoever else wants that signal.
#pragma once

#include <csignal>

#include "core/status.h"
#include "core/units.h"

namespace memx::sys {

/// Runs in the signal handler. True has the access tried again; false passes the fault on.
using FaultFilter = bool (*)(std::byte* address);

/// Puts `filter` in front of the present handler, for good. There is one filter in a process.
Status catch_faults(FaultFilter filter);

/// Gets in front again if another handler has been installed since. That one then gets the faults
/// that the filter passes on. Does nothing before catch_faults(). Thread-safe.
void restore_fault_handler();

/// sigaction() for SIGSEGV as the program is to see it: it sets, unless `action` is null, who gets
/// the faults that the filter passes on. Returns who did. Async-signal-safe.
struct sigaction exchange_fault_action(const struct sigaction* action);

/// From now on the filter gets the faults of the program's handler too. One that it passes on ends
/// the process, as ever, unless the handler has asked for SIGSEGV to be unblocked.
void keep_faults_open_in_handler();
/// The program has asked for that on this thread. Async-signal-safe.
void note_faults_unblocked();

/// Raises SIGBUS as the kernel would for a bad page: fatal if it is blocked or ignored.
/// Async-signal-safe.
void raise_bus_error(std::byte* address);

}  // namespace memx::sys
