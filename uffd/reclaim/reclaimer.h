// Makes room under the budget.
#pragma once

#include "uffd/memory/need.h"
#include "uffd/reclaim/map_relief.h"
#include "uffd/reclaim/recycler.h"
#include "uffd/reclaim/victims.h"

namespace memx {

enum class Urgency {
  /// Gets only what is free or easy to free.
  kSpeculative,
  kDemand,
};

enum class Room {
  /// The mutex was not released: take the memory now.
  kEnough,
  /// Some was freed with the mutex released: look at everything again.
  kTryAgain,
  /// The mutex was not released: wait.
  kNone,
};

/// Those who need memory evict for themselves, which slows a writer to the speed of encoding.
class Reclaimer {
 public:
  Reclaimer(const FrameTable& table, const Budget& budget, Governor& governor, FrameSlots& slots,
            ReadBuffers& buffers, Pool& pool, Allotment& allotment, const Victims& victims,
            Recycler& recycler, Spiller& spiller, MapRelief& map_relief, Alarm& alarm,
            PagerCounters& counters, const Clock& clock)
      : table_(table),
        budget_(budget),
        governor_(governor),
        slots_(slots),
        buffers_(buffers),
        pool_(pool),
        allotment_(allotment),
        victims_(victims),
        recycler_(recycler),
        spiller_(spiller),
        map_relief_(map_relief),
        alarm_(alarm),
        counters_(counters),
        clock_(clock) {}

  /// One step towards room. A demand that nothing can be evicted for goes over the budget.
  Room make_room(Lock& lock, const Need& need, Urgency urgency) MEMX_LOCKED;
  /// For a calling thread: returns, with the mutex held since the check, when there is room.
  void wait_for_room(Lock& lock, const Need& need) MEMX_LOCKED;

  /// The keeper's step: spills if that is wanted, or frees memory ahead of need. False if idle.
  bool relieve(Lock& lock) MEMX_LOCKED;

  Status check_room() const MEMX_LOCKED;

 private:
  uint64_t cost_of(const Need& need) const;
  /// Whether it would fit once the spare frames were freed.
  bool is_uncommitted(const Need& need) const;
  bool recycles(const Need& need) const;
  bool fits(const Need& need) const;
  Room free_some(Lock& lock, const Need& need, Urgency urgency) MEMX_LOCKED;
  Room take(Lock& lock, const Victim& victim) MEMX_LOCKED;
  bool is_hopeless() MEMX_LOCKED;

  const FrameTable& table_;
  const Budget& budget_;
  Governor& governor_;
  FrameSlots& slots_;
  ReadBuffers& buffers_;
  Pool& pool_;
  Allotment& allotment_;
  const Victims& victims_;
  Recycler& recycler_;
  Spiller& spiller_;
  MapRelief& map_relief_;
  Alarm& alarm_;
  PagerCounters& counters_;
  const Clock& clock_;
  size_t storing_ MEMX_GUARDED = 0;
  std::optional<Time> starved_since_ MEMX_GUARDED;
  Time next_warning_ MEMX_GUARDED;
};

}  // namespace memx
