#pragma once

#include "core/status.h"
#include "core/sys/descriptor.h"

namespace memx::sys {

/// A descriptor that is readable from a ring() until it is read: an eventfd. Thread-safe.
class Doorbell {
 public:
  static Result<Doorbell> create();

  const Descriptor& descriptor() const { return descriptor_; }
  /// Async-signal-safe.
  void ring() const;

 private:
  explicit Doorbell(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  Descriptor descriptor_;
};

}  // namespace memx::sys
