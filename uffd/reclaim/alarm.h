// How the keeper sleeps, and how those who have work for it wake it.
#pragma once

#include <optional>

#include "core/clock.h"
#include "core/sys/poller.h"
#include "uffd/table/lock.h"

namespace memx {

class Alarm {
 public:
  explicit Alarm(Clock& clock) : clock_(clock) {}

  /// Makes the keeper look for work at that time or sooner.
  void wake_by(Time time) MEMX_LOCKED;
  void wake_now() MEMX_LOCKED { wake_by(Time::min()); }

  // These are the keeper's.

  /// Before its thread starts.
  Status open();
  /// On its thread.
  void watch_pressure();
  /// In a forked child. It can then be opened again.
  void close();
  /// Returns whether the kernel has reported memory pressure.
  bool sleep_until(Lock& lock, Time time) MEMX_LOCKED;

 private:
  Clock& clock_;
  std::optional<sys::Poller> poller_;
  sys::Descriptor pressure_;
  /// When the keeper will look for work without being told.
  Time wakes_at_ MEMX_GUARDED = Time::min();
};

}  // namespace memx
