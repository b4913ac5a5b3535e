// What happens when a thread touches a page that is not there.
#pragma once

#include "uffd/reclaim/idle_sweep.h"
#include "uffd/serve/read_ahead.h"
#include "uffd/serve/refusals.h"

namespace memx {

/// Never waits: a fault whose frame is claimed is woken when the claim ends, and one that finds no
/// room is queued.
class FaultHandler {
 public:
  FaultHandler(FrameTable& table, FaultBackend& backend, Readers& readers, Residency& residency,
               FrameMoves& moves, DecoderPace& pace, Allotment& allotment, IdleSweep& sweep,
               Alarm& alarm, Admission& admission, FaultQueue& queue, Refusals& refusals,
               PagerCounters& counters, const Clock& clock)
      : table_(table),
        backend_(backend),
        readers_(readers),
        residency_(residency),
        moves_(moves),
        pace_(pace),
        allotment_(allotment),
        sweep_(sweep),
        alarm_(alarm),
        admission_(admission),
        queue_(queue),
        refusals_(refusals),
        counters_(counters),
        clock_(clock) {}

  void handle(const Fault& fault, Node node) MEMX_UNLOCKED;
  /// The queue's server.
  void serve_queue() MEMX_UNLOCKED;

 private:
  void handle_write(Lock& lock, const Miss& miss) MEMX_LOCKED;
  /// Gives the thread a private copy of a lent frame.
  void copy_for(Lock& lock, Miss miss) MEMX_LOCKED;
  /// Whether the fault has been dealt with. If not, the mutex has been held since its last look.
  bool serve(Lock& lock, const Miss& miss, bool first_in_line) MEMX_LOCKED;
  void wake_in_vain(Lock& lock, const Miss& miss) MEMX_LOCKED;

  FrameTable& table_;
  FaultBackend& backend_;
  Readers& readers_;
  Residency& residency_;
  FrameMoves& moves_;
  DecoderPace& pace_;
  Allotment& allotment_;
  IdleSweep& sweep_;
  Alarm& alarm_;
  Admission& admission_;
  FaultQueue& queue_;
  Refusals& refusals_;
  PagerCounters& counters_;
  const Clock& clock_;
};

}  // namespace memx
