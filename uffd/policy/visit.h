// One reading of one stage, by a thread or by several that split it.
#pragma once

#include <sys/types.h>

#include "uffd/policy/route.h"

namespace memx {

/// Knows which frames of the stage have yet to be used. Those form *gaps*, and each thread is
/// expected to work through one in ascending order. Not thread-safe.
class Visit {
 public:
  struct Gap {
    uint32_t next, end;
    /// The frames that have been read in order up to `next`.
    uint32_t run = 0;
    /// A thread is expected to begin here, or has come up to here.
    bool is_entry = false, is_reached = false;
  };

  enum class Step : uint8_t {
    /// The thread's first in this stage.
    kEntered,
    kWentOn,
    kLeapt,
    /// It went on to a frame that has been used.
    kMetNeighbour,
    /// It leapt to one.
    kCameAgain,
  };

  /// The gaps begin where the stage's threads did last time.
  Visit(uint32_t number, const Stage& stage);

  uint32_t stage() const { return stage_; }
  /// Ascending.
  const std::vector<Gap>& gaps() const { return gaps_; }
  bool is_to_come(uint32_t frame) const;
  bool has_others_than(pid_t thread) const;
  /// The different frames at which threads have begun, ascending.
  const std::vector<uint32_t>& entries() const { return entries_; }
  /// The most frames that a thread has read in order.
  uint32_t longest_run() const { return longest_run_; }

  /// Notes a fault. Adds to `passed` the frames that the thread must have used on its way.
  Step step(pid_t thread, uint32_t frame, const FrameTest& is_mapped,
            std::vector<uint32_t>& passed);
  /// Ends the visit if its only thread has read on to the end, and is now at `frame`, far before
  /// that. Otherwise what lay before the thread's first fault would be taken for still to come.
  bool ends_with_return(pid_t thread, uint32_t frame, const FrameTest& is_mapped);
  /// Whether the rest could have been used without a fault.
  bool could_be_done(const FrameTest& is_mapped) const;
  void list_rest(std::vector<uint32_t>& frames) const;

 private:
  struct Lane {
    pid_t thread;
    uint32_t frame;
    uint32_t run;
  };

  /// Whether `test` holds for all frames of the gaps from `first` to `end` - 1.
  template <class Test>
  bool all_to_come(uint32_t first, uint32_t end, Test test) const;
  /// Takes the frames `first` to `last` out of the gaps.
  void use(uint32_t first, uint32_t last, uint32_t run);

  uint32_t stage_;
  std::vector<Gap> gaps_;
  std::vector<Lane> lanes_;
  std::vector<uint32_t> entries_;
  uint32_t longest_run_ = 0;
};

}  // namespace memx
