#pragma once

#include <chrono>

#include "core/sys/descriptor.h"

namespace memx {

/// Tells when tasks are stalling for memory. For one thread at a time.
class PressureWatch {
 public:
  /// Watches the process's cgroup, or else the machine. Containers often allow neither.
  static PressureWatch open();

  explicit PressureWatch(sys::Descriptor trigger = {}) : trigger_(std::move(trigger)) {}

  /// Without a trigger the caller has to poll MemoryProbe. Ask after each wait(): it can go away.
  bool has_trigger() const { return trigger_.valid(); }

  /// Sleeps until there is pressure, which gives true, or `wake_fd` is readable, or the timeout
  /// (none if negative). Does not read `wake_fd`. A signal or the trigger's loss ends it early.
  bool wait(int wake_fd, std::chrono::milliseconds timeout);

 private:
  sys::Descriptor trigger_;
};

}  // namespace memx
