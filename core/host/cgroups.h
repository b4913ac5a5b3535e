// Where this process's control groups are in the file system.
#pragma once

#include <vector>

#include "core/status.h"

namespace memx {

/// For each version, the folder of the process's own group and then those of its visible ancestors.
/// A hybrid system has both; a system without cgroups has neither.
struct Cgroups {
  /// Of the controller that was asked for.
  std::vector<std::string> v1;
  std::vector<std::string> v2;

  /// `root` goes before every absolute path: empty for the real system.
  static Result<Cgroups> find(const std::string& root, std::string_view controller = "memory");
};

}  // namespace memx
