// Listing a folder. std::filesystem's iterators call std::terminate when memory runs out.
#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace memx::sys {

/// Up to `most` of the names in the folder, in no order, and without "." and "..".
Result<std::vector<std::string>> names_in_folder(const std::string& path, size_t most = SIZE_MAX);

}  // namespace memx::sys
