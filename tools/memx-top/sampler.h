// Finds the processes that use memx, and reads their blocks.
#pragma once

#include <map>

#include "core/status.h"
#include "tools/memx-top/sample.h"

namespace memx::top {

/// Keeps nothing of another process open between calls. For one thread at a time.
class Sampler {
 public:
  /// Looks only at those processes, or at all if there are none.
  explicit Sampler(std::vector<int> pids) : wanted_(std::move(pids)) {}

  /// Rates and histories go on from `earlier`. Fails only if /proc cannot be listed.
  Result<Sample> take(const Sample& earlier = {});

 private:
  Status search();

  const std::vector<int> wanted_;
  /// The paths of each process's blocks.
  std::map<int, std::vector<std::string>> blocks_;
  Clock::time_point next_search_;
};

}  // namespace memx::top
