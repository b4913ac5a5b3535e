// Programs that a preloaded library cannot reach.
#pragma once

#include <optional>
#include <string>

namespace memx::launcher {

struct Obstacle {
  /// A sentence that names the program.
  std::string reason;
  /// Its loader would fail on the library, rather than pass over it.
  bool forbids_preloading = false;
};

/// For the program that execvp() would run, or a script's interpreter. Nothing also where that
/// cannot be found or read.
std::optional<Obstacle> find_obstacle(const std::string& command);

}  // namespace memx::launcher
