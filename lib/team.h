// Rows of a matrix, shared among a caller's threads.
#pragma once

#include <functional>

#include "core/status.h"
#include "lib/include/memx.h"

namespace memx {

struct Team {
  using Work = std::function<Status(size_t first_row, size_t row_count)>;

  /// Has the members do `work` for the rows from `first` to `end`, each row once, and stops at the
  /// first failure. Inside a NoFork.
  Status share(size_t first, size_t end, const Work& work) const;

  memx_team_t* run;
  unsigned threads;
  size_t row_size;
};

}  // namespace memx
