#pragma once

#include <string>
#include <vector>

namespace memx {

/// The folders to spill to, in order: `chosen` alone, or the defaults if it is empty.
std::vector<std::string> spill_directories(const std::string& chosen);

}  // namespace memx
