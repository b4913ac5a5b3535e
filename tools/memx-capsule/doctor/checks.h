// What this process is allowed, found by trying it with the code that the runtime uses.
#pragma once

#include <string>
#include <vector>

#include "uffd/pager.h"

namespace memx::tool {

/// Plain data.
struct Check {
  enum class State : uint8_t {
    kOk,
    kMissing,
    /// Missing, and of no use here.
    kUnneeded,
  };

  std::string name;
  State state = State::kOk;
  std::string found;
  /// Empty unless it is missing.
  std::string cost = {};
  /// Alternatives.
  std::vector<std::string> cures = {};
};

using Checks = std::vector<Check>;

/// userfaultfd, and what it can do.
Checks check_userfault();
/// io_uring, and the limit that can refuse it.
Checks check_io();
/// Page sizes, NUMA, memory pressure and limits on mappings. Call it while nothing else takes or
/// frees memory.
Checks check_memory();

/// Fails unless bytes that are written to managed memory come back from the pool.
Status check_round_trip(Pager& pager);
/// What depends on the back end and the settings in force.
Checks check_running(Pager& pager, const Settings& settings);

}  // namespace memx::tool
