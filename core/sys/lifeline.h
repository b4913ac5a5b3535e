// Learning that a forked child has gone, without waiting for it.
#pragma once

#include "core/sys/descriptor.h"

namespace memx::sys {

/// A pipe that nothing is written to. The child keeps one end, as do its own children, until it
/// exits or calls exec.
struct Lifeline {
  /// If no pipe can be had, one that is never cut.
  static Lifeline create();

  /// Once the parent has closed its copy of `child_end`.
  bool is_cut() const;

  Descriptor parent_end;
  Descriptor child_end;
};

}  // namespace memx::sys
