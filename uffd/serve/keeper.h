// The thread for whatever takes long, or is due at some time, and no fault waits for.
#pragma once

#include <thread>

#include "uffd/reclaim/idle_sweep.h"
#include "uffd/reclaim/upkeep.h"
#include "uffd/serve/backlog.h"
#include "uffd/serve/fault_queue.h"
#include "uffd/serve/refusals.h"

namespace memx {

/// Spills, sweeps, seals, compacts and follows the machine's memory. With nothing to
/// do it wakes once a second for the last, and not at all while no space is mapped.
class Keeper {
 public:
  Keeper(PagerMutex& mutex, Alarm& alarm, Upkeep& upkeep, IdleSweep& sweep, MapRelief& map_relief,
         Reclaimer& reclaimer, FaultQueue& queue, Refusals& refusals, Backlog& backlog,
         const Clock& clock)
      : mutex_(mutex),
        alarm_(alarm),
        upkeep_(upkeep),
        sweep_(sweep),
        map_relief_(map_relief),
        reclaimer_(reclaimer),
        queue_(queue),
        refusals_(refusals),
        backlog_(backlog),
        clock_(clock) {}

  Status start() MEMX_UNLOCKED;
  void stop() MEMX_UNLOCKED;
  /// Returns when it is between two steps, where it stays until resume().
  void pause(Lock& lock) MEMX_LOCKED;
  void resume() MEMX_LOCKED;
  /// In a forked child, after pause(). It can then be started again.
  void forget_thread() MEMX_LOCKED;

 private:
  void run();
  Time next_wake() const MEMX_LOCKED;

  PagerMutex& mutex_;
  Alarm& alarm_;
  Upkeep& upkeep_;
  IdleSweep& sweep_;
  MapRelief& map_relief_;
  Reclaimer& reclaimer_;
  FaultQueue& queue_;
  Refusals& refusals_;
  Backlog& backlog_;
  const Clock& clock_;
  std::thread thread_;
  bool stopping_ MEMX_GUARDED = false;
  bool pausing_ MEMX_GUARDED = false;
  bool paused_ MEMX_GUARDED = false;
  Sleepers pause_changed_ MEMX_GUARDED;
};

}  // namespace memx
