#pragma once

#include "core/status.h"
#include "core/sys/descriptor.h"

namespace memx::sys {

/// A descriptor that is readable from a ring() until the next wait(): an eventfd. Thread-safe.
class Doorbell {
 public:
  static Result<Doorbell> create();

  int fd() const { return descriptor_.get(); }
  /// Async-signal-safe.
  void ring() const;
  /// Sleeps until it has rung. May return early.
  void wait() const;

 private:
  explicit Doorbell(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  Descriptor descriptor_;
};

}  // namespace memx::sys
