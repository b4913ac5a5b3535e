// Why a process is slow, in one line. Nothing here has side effects.
#pragma once

#include "tools/memx-top/sample.h"

namespace memx::top {

struct Diagnosis {
  enum class Level { kUnknown, kFine, kSlow, kBad };

  Level level = Level::kUnknown;
  std::string text;
};

Diagnosis diagnose(const Process& process, const Machine& machine);

/// A budget in which all that the process has now stays resident, with the memory that it has not
/// touched yet if it is `growing`. It errs on the high side, and size_text() shows it exactly.
uint64_t sufficient_budget(const watch::Totals& totals, bool growing);

inline uint64_t sufficient_budget(const Process& process) {
  return sufficient_budget(process.figures.totals, process.rates && process.rates->growing);
}

}  // namespace memx::top
