// Keeping a file open where the program cannot close it.
#pragma once

#include <atomic>
#include <memory>

#include "core/status.h"
#include "core/sys/descriptor.h"

namespace memx::sys {

/// A sleeping thread that has a descriptor table of its own, with one file in it.
class Anchor {
 public:
  enum class Duty {
    kHold,
    /// It also serves await_readable(), and does not let go before the file has been readable.
    kWatch,
  };

  /// Needs Linux 5.9.
  static Result<std::unique_ptr<Anchor>> create(const Descriptor& file, Duty duty);
  Anchor() = default;
  Anchor(const Anchor&) = delete;
  ~Anchor();

  void await_readable() const;

 private:
  enum Step : uint32_t { kStarting, kHolding, kReadable, kReleased };
  struct Shared {
    void go_to(Step next);
    void await(Step wanted) const;

    std::atomic<uint32_t> step = kStarting;
    int error = 0;
  };

  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace memx::sys
