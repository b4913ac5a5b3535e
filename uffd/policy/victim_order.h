// Where memory is taken from, and in which order. Makes no system calls and reads no clock.
#pragma once

#include <array>

#include "uffd/policy/shares.h"

namespace memx {

enum class VictimSource : uint8_t {
  kNone,
  /// The pool's copies of a model that sleeps.
  kDormantCopies,
  /// The pool's copies of the pooled frame of highest rank.
  kPooledCopies,
  /// The pool's oldest segments, which go to disk.
  kSpill,
  /// The oldest read-ahead, if it is still unused when the ring has gone round twice.
  kWrongGuess,
  /// A model's frame among those that the ring has too many of, even if a thread has only just
  /// faulted there.
  kLeftBehind,
  // The oldest frame of a FrameQueue, without its pinned pages.
  kAhead,
  kPassing,
  kKept,
  kRecent,
  // The same, with them.
  kGuardedWithPins,
  kRecentWithPins,
  kPassingWithPins,
};

/// The first source that has anything gives it.
using VictimOrder = std::array<VictimSource, 8>;

/// Sizes are in bytes.
struct Holdings {
  /// As Demands::owned, and the part of that in the pool.
  uint64_t owned = 0;
  uint64_t owned_in_pool = 0;
  /// The frames of the ring that have been used.
  uint64_t behind = 0;
  /// 0 while spilling does not help.
  uint64_t spillable_segments = 0;
  /// There are no addresses for another segment.
  bool pool_is_full = false;
};

/// What brings owned memory back within its share.
VictimOrder excess_victims(const Holdings& holdings, const Shares& shares);
/// What can go at no cost to the frames that are meant to stay.
VictimOrder easy_victims(const Holdings& holdings, const Shares& shares, bool for_read_ahead);
/// Anything, pinned pages last.
VictimOrder all_victims(const Holdings& holdings);

}  // namespace memx
