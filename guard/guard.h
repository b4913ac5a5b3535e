// Managed memory differs from other memory only where a program bypasses page faults, and memx's
// descriptors differ from the program's only in that it does not know of them. The guard wraps the
// C library's calls that would notice. docs/guard.md says what each then does.
#pragma once

#include "uffd/pager.h"

namespace memx::guard {

/// Gives the pager once it is ready for calls, which in a forked child it is not at first. Called
/// inside a NoFork.
using FindPager = Result<Pager*> (*)();

/// Installs, for good, what the pager's back end needs. After a failure it can be called again.
/// Thread-safe, inside a NoFork. Waits for dlopen() on other threads, so hold no lock.
Status install(const Pager& pager, FindPager find_pager);

}  // namespace memx::guard
