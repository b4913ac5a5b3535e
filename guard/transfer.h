// Reading and writing managed memory of any size through a bounce buffer. The program's own thread
// does the copying, so its faults are served like any others, with read-ahead and within the
// budget. Async-signal-safe, and a thread may be cancelled inside.
#pragma once

#include <sys/uio.h>

#include <climits>
#include <functional>

#include "guard/bounce.h"

namespace memx::guard {

using Parts = std::span<const iovec>;

/// False also for a list that the kernel will refuse.
inline bool has_managed(const iovec* parts, size_t count) {
  if (parts == nullptr || count > IOV_MAX) return false;
  bool found = is_managed(parts);
  for (const iovec& part : Parts(parts, count)) found = found || is_managed(part.iov_base);
  return found;
}

/// What one call of the program's moves.
struct Transfer {
  enum class Direction { kRead, kWrite };
  enum class Manner {
    /// Decided by what the descriptor is.
    kUsual,
    /// A read goes on after the first piece, even from a stream.
    kFill,
    /// Must be one system call, even if that makes it short.
    kOnce,
    /// Once, and the kernel may leave bytes that it counts as they were.
    kOnceWithGaps,
    /// Once, and the kernel goes on using the pages afterwards.
    kLend,
    /// One system call if it is not huge.
    kAppend,
  };

  /// The most that goes in one system call. No datagram is larger.
  static constexpr size_t kLargestWhole = 32 * kMiB;

  /// Makes the system call for one piece, after `done` bytes have gone well.
  using Step = std::function<ssize_t(MutableBytes piece, size_t done)>;

  /// Whether the program's own call is right as it is.
  bool needs_no_bounce() const;
  /// Returns what the program's call is to return, with errno.
  template <class Call>
  ssize_t bounce(const Call& step) const {
    return run(std::cref(step));
  }
  ssize_t run(const Step& step) const;

  Direction direction;
  int fd;
  Parts parts;
  Manner manner = Manner::kUsual;
  /// The most that the call can take.
  size_t limit = SSIZE_MAX;
};

}  // namespace memx::guard
