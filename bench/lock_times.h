// Measures for how long mutexes are held, by standing in for the C library's calls. So the code
// under test is the product's own, with nothing added.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "core/units.h"

namespace memx::bench {

struct LockTime {
  std::string name;
  /// From each taking to the release, less the time asleep on a condition variable.
  std::chrono::nanoseconds held{};
  uint64_t turns = 0;
};

struct LockOwner {
  std::string name;
  /// The object that its mutexes lie in.
  Bytes memory;
};

/// Starts measuring. No mutex may be in heavy use just then.
void start_timing_locks(const std::vector<LockOwner>& owners);
/// One for each owner, and a last for all other mutexes together.
std::vector<LockTime> stop_timing_locks();

}  // namespace memx::bench
