// One look at the machine and at every process that uses memx: plain values.
#pragma once

#include <chrono>

#include "tools/memx-top/machine.h"
#include "tools/memx-top/rates.h"

namespace memx::top {

using Clock = std::chrono::steady_clock;

struct Process {
  /// kSilent has not been stopped, but its figures are overdue.
  enum class State { kLive, kStopped, kSilent };

  int pid = 0;
  /// The kernel's short name for it, and its command line.
  std::string name;
  std::string command;
  State state = State::kLive;

  watch::Figures figures;
  /// When these figures were first seen.
  Clock::time_point updated;
  /// None until it has published twice, and unless it is kLive.
  std::optional<Rates> rates;
  /// One for each sample, oldest first.
  std::vector<Rates> history;
};

/// A process whose block could not be used.
struct Skipped {
  int pid = 0;
  std::string name;
  std::string reason;

  std::string note() const {
    return "skipped " + std::to_string(pid) + " (" + name + "): " + reason;
  }
};

/// Both lists are in the order of their pids.
struct Sample {
  Machine machine;
  std::vector<Process> processes;
  std::vector<Skipped> skipped;
};

/// The kind's name in every output.
inline std::string_view name_of(watch::Area::Kind kind) {
  using Kind = watch::Area::Kind;
  if (kind == Kind::kModel) return "model";
  if (kind == Kind::kContext) return "context";
  return kind == Kind::kLoose ? "heap" : "vbar";
}

}  // namespace memx::top
