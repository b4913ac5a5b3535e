// The groups of wrappers, and what they know of the process.
#pragma once

#include "guard/guard.h"
#include "guard/hook.h"

namespace memx::guard {

Hooks descriptor_hooks();
Hooks file_hooks();
Hooks socket_hooks();
Hooks memory_hooks(FindPager find_pager);
Hooks signal_hooks();
/// Takes SIGSEGV out of the masks of the handlers that are already there.
void unblock_faults_in_handlers();

/// True in a child of vfork() or _Fork(). It has memx's records, but descriptors and signal
/// handlers of its own, and no pager: its calls go straight on. Async-signal-safe.
bool is_unhooked_child();
/// Whether the kernel itself can use managed memory that is not resident.
bool pager_serves_the_kernel();

/// Sets errno, and returns -1.
int refuse(int error);

}  // namespace memx::guard
