// What a failed allocation does to work that cannot be left half done.
#pragma once

#include <new>
#include <utility>

#include "core/sys/patience.h"

namespace memx {

/// While one lives, the library's `new` waits for memory on this thread instead of throwing
/// (lib/allocation.cpp). If none comes, or an exception from another library gets this far, the
/// process ends with a message. They nest.
class MustFinish {
 public:
  MustFinish();
  MustFinish(const MustFinish&) = delete;
  ~MustFinish();

  /// Runs `step`, which can safely be abandoned. False if it was, because an allocation failed.
  template <class Step>
  static bool unless_out_of_memory(Step step) {
    const bool outer = set_in_force(false);
    bool done = true;
    try {
      step();
    } catch (const std::bad_alloc&) {
      done = false;
    }
    set_in_force(outer);
    return done;
  }

  /// Returns `allocate()`. While a MustFinish lives, std::bad_alloc has it called again.
  template <class Allocate>
  static auto retrying(Allocate allocate) {
    for (sys::Patience patience;;) {
      try {
        return allocate();
      } catch (const std::bad_alloc&) {
        if (!wait_for_memory(patience)) throw;
      }
    }
  }

 private:
  /// Returns whether one was in force before.
  static bool set_in_force(bool in_force);
  /// False if none is in force.
  static bool wait_for_memory(sys::Patience& patience);

  const bool outer_;
  const int exceptions_;
};

}  // namespace memx
