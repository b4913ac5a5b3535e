// Compresses the pages of heaps that nobody is writing.
#pragma once

#include <set>

#include "uffd/reclaim/alarm.h"
#include "uffd/reclaim/recycler.h"

namespace memx {

/// A frame is write-protected, and compressed if it is still so at the next look. A write lifts
/// the protection from the whole frame, which keeps a huge page whole and costs one fault; the idle
/// pages of such a frame are found by their checksums. Reads cannot be seen, so a page that comes
/// straight back is left alone for longer each time.
class IdleSweep {
 public:
  IdleSweep(FrameTable& table, Accounts& accounts, FrameMoves& moves, Recycler& recycler,
            Stamper stamper, Alarm& alarm, const Clock& clock)
      : table_(table),
        accounts_(accounts),
        moves_(moves),
        recycler_(recycler),
        stamper_(stamper),
        alarm_(alarm),
        clock_(clock) {}

  /// The frame may have pages to look at.
  void notice(Frame& frame) MEMX_LOCKED;
  /// `demanded` are the stored pages that a thread's touch has brought back.
  void loaded(Frame& frame, PageMask demanded) MEMX_LOCKED;
  void erased(Frame& frame, PageMask pages) MEMX_LOCKED;
  /// Lets a frame be written. Claims it, so it must be free. `faulted_at` is given for a thread to
  /// be woken.
  void unwatch(Lock& lock, Frame& frame, std::optional<Time> faulted_at = {}) MEMX_LOCKED;

  /// Time::max() if there is nothing to do.
  Time next_due() const MEMX_LOCKED { return due_.empty() ? Time::max() : due_.begin()->first; }
  /// Looks at one frame. False if none is due.
  bool step(Lock& lock) MEMX_LOCKED;

  /// Aborts unless the schedule holds exactly the frames that say so.
  void audit() const MEMX_LOCKED;

 private:
  static PageMask excused(const Frame& frame, Time now) MEMX_LOCKED;
  void schedule(Frame& frame, Time due) MEMX_LOCKED;
  /// Protects pages. Returns those among them that checksums show to be idle already.
  PageMask watch(Lock& lock, Frame& frame, PageMask pages) MEMX_LOCKED;
  void schedule_next_look(Frame& frame) MEMX_LOCKED;

  FrameTable& table_;
  Accounts& accounts_;
  FrameMoves& moves_;
  Recycler& recycler_;
  const Stamper stamper_;
  Alarm& alarm_;
  const Clock& clock_;
  std::set<std::pair<Time, Frame*>> due_ MEMX_GUARDED;
};

}  // namespace memx
