// Other processes on the soak's models, which come, go, are stopped and are killed.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "core/units.h"

namespace memx::soak {

class Neighbours {
 public:
  /// Before memx starts, so that they inherit nothing of it. Each model has one tensor, "weights",
  /// which is the start of `weights`.
  Neighbours(const std::vector<std::string>& models, Bytes weights, uint64_t seed);
  Neighbours(const Neighbours&) = delete;
  ~Neighbours();

 private:
  pid_t supervisor_;
};

}  // namespace memx::soak
