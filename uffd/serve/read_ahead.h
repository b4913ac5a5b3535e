// Loading the frames that a thread will want next.
#pragma once

#include "uffd/reclaim/prober.h"
#include "uffd/serve/admission.h"
#include "uffd/serve/fault_queue.h"

namespace memx {

AccessOrder::Presence presence_of(const Frame& frame) MEMX_LOCKED;

/// A thread that never faults shows no progress, so frames are left parked as tripwires: the touch
/// that maps one also starts more read-ahead.
class ReadAhead {
 public:
  ReadAhead(PagerMutex& mutex, const Readers& readers, Accounts& accounts, Residency& residency,
            WorkerPool& workers, const DecoderPace& pace, Allotment& allotment, Prober& prober,
            Admission& admission, const FaultQueue& queue, PagerCounters& counters)
      : mutex_(mutex),
        readers_(readers),
        accounts_(accounts),
        residency_(residency),
        workers_(workers),
        pace_(pace),
        allotment_(allotment),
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
  /// The team's part of the models' read-ahead.
  size_t depth_for(const Miss& miss) const MEMX_LOCKED;
  void load_predicted(Lock& lock, const Miss& miss) MEMX_LOCKED;
  /// False if read-ahead should stop here.
  bool load(Lock& lock, Frame& frame, Node node, bool park) MEMX_LOCKED;

  PagerMutex& mutex_;
  const Readers& readers_;
  Accounts& accounts_;
  Residency& residency_;
  WorkerPool& workers_;
  const DecoderPace& pace_;
  Allotment& allotment_;
  Prober& prober_;
  Admission& admission_;
  const FaultQueue& queue_;
  PagerCounters& counters_;
  size_t faults_since_plan_ MEMX_GUARDED = 0;
};

}  // namespace memx
