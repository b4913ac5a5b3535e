// Loading the frames that a thread will want next.
#pragma once

#include "uffd/reclaim/prober.h"
#include "uffd/serve/admission.h"
#include "uffd/serve/fault_queue.h"

namespace memx {

/// A thread that never faults shows no progress, so frames are left parked as tripwires: the touch
/// that maps one also starts more read-ahead.
class ReadAhead {
 public:
  ReadAhead(PagerMutex& mutex, Accounts& accounts, Residency& residency, WorkerPool& workers,
            const DecoderPace& pace, Prober& prober, Admission& admission, const FaultQueue& queue,
            PagerCounters& counters)
      : mutex_(mutex),
        accounts_(accounts),
        residency_(residency),
        workers_(workers),
        pace_(pace),
        prober_(prober),
        admission_(admission),
        queue_(queue),
        counters_(counters) {}

  /// Follows the order that the region has learned, and then makes the probes that are due.
  void along_trail(Lock& lock, const Miss& miss) MEMX_LOCKED;
  /// Takes the next frames, as far as the allocation goes.
  void along_scan(Lock& lock, const Miss& miss) MEMX_LOCKED;

  /// A thread has reached the frame, which is a hit if it was loaded in advance.
  void note_use(Frame& frame) MEMX_LOCKED;
  /// The thread has gone another way.
  void doubt() MEMX_LOCKED { accounts_.doubt_read_ahead(); }

 private:
  void load_predicted(Lock& lock, const Miss& miss) MEMX_LOCKED;
  /// False if read-ahead should stop here.
  bool load(Lock& lock, Frame& frame, Node node, bool park) MEMX_LOCKED;

  PagerMutex& mutex_;
  Accounts& accounts_;
  Residency& residency_;
  WorkerPool& workers_;
  const DecoderPace& pace_;
  Prober& prober_;
  Admission& admission_;
  const FaultQueue& queue_;
  PagerCounters& counters_;
};

}  // namespace memx
