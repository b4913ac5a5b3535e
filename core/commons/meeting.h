// How processes come to one file without a daemon, a name in any folder, or a wait for another.
#pragma once

#include "core/sys/memory_file.h"

namespace memx::commons {

/// Opens the file that this user's processes of this build have for `key`, or makes it.
Result<sys::MemoryFile> meet(uint64_t key);

}  // namespace memx::commons
