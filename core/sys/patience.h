// Waiting out a lack of kernel memory or mappings, where there is no caller to tell.
#pragma once

namespace memx::sys {

/// Paces the attempts at one thing. For one thread; does not allocate.
class Patience {
 public:
  /// Sleeps a little longer each time. False, at once, when it has slept for ten seconds in all.
  bool wait();
  /// The same after a call that failed with `error`; false if that error does not pass by itself.
  bool wait_out(int error);

 private:
  unsigned pauses_ = 0;
};

}  // namespace memx::sys
