// The commands of memx-capsule, one file or folder each.
#pragma once

#include "capsule/source/source.h"
#include "core/sys/pending_file.h"
#include "tools/memx-capsule/console.h"

namespace memx::tool {

/// What the command line says. Each command has only some of it.
struct Options {
  /// MODEL or CAPSULE. By the time that a command runs, a hub name has become a path.
  std::string path;
  std::string output;
  bool force = false;
  Links links = Links::kInside;
  /// As in Hint.
  uint8_t effort = 0;
  /// As in Hint.
  bool packed = false;
  /// Empty for MEMX_BUDGET or its default.
  std::string budget;
  unsigned passes = 3;
  bool each_tensor = false;

  sys::Existing existing() const {
    return force ? sys::Existing::kReplace : sys::Existing::kRefuse;
  }
};

Status build(const Options& options, Console& console);
Status extract(const Options& options, Console& console);
Status verify(const Options& options, Console& console);
Status info(const Options& options, Console& console);
Status scan(const Options& options, Console& console);
Status plan(const Options& options, Console& console);
Status doctor(const Options& options, Console& console);

/// For the commands that have --force: names it where it would have helped.
inline Status suggest_force(const Status& status) {
  if (status.code() != EEXIST) return status;
  return fail(EEXIST, "{}; add --force to replace it", status.message());
}

/// Not finite if `stored` is 0.
inline double ratio_of(uint64_t plain, uint64_t stored) {
  return static_cast<double>(plain) / static_cast<double>(stored);
}

}  // namespace memx::tool
