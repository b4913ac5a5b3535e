// Folders that only their owner may enter.
#pragma once

#include <string>

#include "core/status.h"

namespace memx::sys {

/// Makes the folder, but not its parents, with mode 0700. One that exists is left as it is.
Status make_private_folder(const std::string& path);

}  // namespace memx::sys
