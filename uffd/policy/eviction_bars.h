// How long eviction leaves alone the frames that would not go. Makes no system calls and reads no
// clock.
#pragma once

#include <chrono>
#include <memory>

#include "core/moments.h"

namespace memx {

/// A frame that a device has pinned refuses to move, and may be free a moment later. But if it came
/// up again before all the others had been tried, a fault would go round them for ever. So the
/// frames that refuse at about the same time share one bar, which cannot end while refusals follow
/// each other with no eviction between. Not thread-safe.
class EvictionBars {
 public:
  /// When the bar ends. That may still be put off.
  using Bar = std::shared_ptr<const Time>;

  static constexpr std::chrono::milliseconds kShortest{100};

  /// Some pages have left memory.
  void note_progress() { progress_ = true; }
  /// An eviction that took from `began` until `now` has been refused.
  Bar note_refusal(Time began, Time now);

 private:
  std::shared_ptr<Time> until_;
  Time since_;
  /// On the evictions that this bar stands for.
  Time::duration wasted_{};
  /// Since the latest refusal.
  bool progress_ = false;
};

}  // namespace memx
