// Compresses the pages of heaps that nobody is writing.
#pragma once

#include <set>

#include "uffd/table/frame.h"
#include "uffd/table/lock.h"

namespace memx {

struct Machinery;

/// A frame is write-protected, and compressed if it is still so at the next look. A write lifts
/// the protection from the whole frame, which keeps a huge page whole and costs one fault; the idle
/// pages of such a frame are found by their checksums. Reads cannot be seen, so a page that comes
/// straight back is left alone for longer each time. Guarded by the pager's mutex.
class IdleSweep {
 public:
  explicit IdleSweep(Machinery& machinery) : machinery_(machinery) {}

  /// The frame may have pages to look at.
  void notice(Frame& frame);
  /// `demanded` are the stored pages that a thread's touch has brought back.
  void loaded(Frame& frame, PageMask demanded);
  void written(Frame& frame);
  void cancel(Frame& frame) { schedule(frame, Time::max()); }

  /// Time::max() if there is nothing to do.
  Time next_due() const { return due_.empty() ? Time::max() : due_.begin()->first; }
  /// Looks at one frame. False if none is due.
  bool step(Lock& lock);

 private:
  void schedule(Frame& frame, Time due);
  /// Protects pages. Returns those among them that checksums show to be idle already.
  PageMask watch(Lock& lock, Frame& frame, PageMask pages);
  void schedule_next_look(Frame& frame);

  Machinery& machinery_;
  std::set<std::pair<Time, Frame*>> due_;
};

}  // namespace memx
