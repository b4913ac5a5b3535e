#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include "core/host/settings.h"

namespace memx::tool {

/// The folders that the pager tries for its spill file, in order.
inline std::vector<std::string> spill_folders(const Settings& settings) {
  if (!settings.spill_dir.empty()) return {settings.spill_dir};
  std::vector<std::string> folders;
  const auto add = [&](const char* variable, const char* suffix) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != 0) folders.push_back(std::string(value) + suffix);
  };
  add("TMPDIR", "");
  folders.emplace_back("/var/tmp");
  add("HOME", "/.cache");
  return folders;
}

}  // namespace memx::tool
