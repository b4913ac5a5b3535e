#include "uffd/memory/spill/directories.h"

#include <cstdlib>

namespace memx {

std::vector<std::string> spill_directories(const std::string& chosen) {
  if (!chosen.empty()) return {chosen};
  std::vector<std::string> dirs;
  if (const char* tmp = std::getenv("TMPDIR"); tmp != nullptr && *tmp != 0) dirs.emplace_back(tmp);
  if (dirs.empty() || dirs.front() != "/var/tmp") dirs.emplace_back("/var/tmp");
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != 0) {
    dirs.push_back(std::string(home) + "/.cache");
  }
  return dirs;
}

}  // namespace memx
