// How many cores the process can keep busy.
#pragma once

#include <optional>
#include <string>

namespace memx {

/// The tightest CPU quota of the process's cgroups and their ancestors, rounded up to whole cores.
/// Nothing if there is none, or none can be read. `root` holds proc/ and sys/.
std::optional<unsigned> cpu_quota(const std::string& root = "");

/// The cores that the process may run on, or its quota if that is less. At least 1. Reads files.
unsigned usable_cores();

}  // namespace memx
