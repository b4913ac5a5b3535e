// The parts of the spill file that forked children may still read.
#pragma once

#include <vector>

#include "core/pool/pool.h"
#include "core/sys/lifeline.h"

namespace memx {

/// A child borrows the extents that were in use when it was forked. What dies in them is neither
/// punched nor reused until it has gone. Not thread-safe.
class Loans {
 public:
  void note_taken(DiskExtent extent);

  void before_fork();
  void after_fork_in_parent();
  /// What the child has to keep open. This object is of no more use there.
  sys::Descriptor child_end();

  bool any() const { return !loans_.empty(); }
  void add_dead(Pool::DeadSpace dead);
  /// What no child needs any more, in the order in which it died.
  std::vector<Pool::DeadSpace> take_returned();
  /// The extents that are wholly dead, and not yet returned.
  size_t dead_extents() const;

 private:
  // Time is counted in forks.
  struct Loan {
    uint64_t fork;
    sys::Lifeline lifeline;
  };
  struct Dead {
    Pool::DeadSpace space;
    uint64_t taken_after, died_after;
  };

  uint64_t forks_ = 0;
  std::vector<Loan> loans_;
  /// By extent.
  std::vector<uint64_t> taken_after_;
  std::vector<Dead> dead_;
};

}  // namespace memx
