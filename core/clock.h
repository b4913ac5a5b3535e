// The time, as something that is passed in, so that a test can set it.
#pragma once

#include "core/moments.h"

namespace memx {

/// Thread-safe.
class Clock {
 public:
  /// The machine's. It is never destroyed.
  static Clock& steady();

  virtual Time now() const = 0;
  /// How long a thread that has nothing to do until `due` may sleep; negative for ever.
  virtual std::chrono::milliseconds timeout_until(Time due) = 0;

 protected:
  ~Clock() = default;
};

}  // namespace memx
