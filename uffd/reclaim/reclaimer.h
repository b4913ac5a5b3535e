// Makes room under the budget.
#pragma once

#include "uffd/memory/need.h"
#include "uffd/reclaim/map_relief.h"
#include "uffd/reclaim/recycler.h"
#include "uffd/reclaim/victims.h"
#include "uffd/transfer/deliveries.h"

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
  /// The same, but nothing can be evicted or borrowed: give up if it lasts. Only for a demand.
  kNoneToSpare,
};

/// Those who need memory evict for themselves, which slows a writer to the speed of encoding.
class Reclaimer {
 public:
  /// How long a demand waits when there is none to spare. The disk is tried again and the machine's
  /// memory is read each second, so it sees what was freed just before it came.
  static constexpr std::chrono::milliseconds kPatience{1500};

  Reclaimer(const FrameTable& table, const Budget& budget, Governor& governor, FrameSlots& slots,
            ReadBuffers& buffers, Deliveries& deliveries, Pool& pool, const Accounts& accounts,
            Residency& residency, Allotment& allotment, const Victims& victims, Recycler& recycler,
            Spiller& spiller, MapRelief& map_relief, Alarm& alarm, PagerCounters& counters,
            const Clock& clock)
      : table_(table),
        budget_(budget),
        governor_(governor),
        slots_(slots),
        buffers_(buffers),
        deliveries_(deliveries),
        pool_(pool),
        accounts_(accounts),
        residency_(residency),
        allotment_(allotment),
        victims_(victims),
        recycler_(recycler),
        spiller_(spiller),
        map_relief_(map_relief),
        alarm_(alarm),
        counters_(counters),
        clock_(clock) {}

  /// One step towards room. A demand that nothing can be evicted for goes over the budget, as far
  /// as the governor's ceiling.
  Room make_room(Lock& lock, const Need& need, Urgency urgency) MEMX_LOCKED;
  /// Frees something, if the need does not fit and that can be done now. Returns whether it has,
  /// and so has released the mutex.
  bool free_towards(Lock& lock, const Need& need, Urgency urgency) MEMX_LOCKED {
    return !governor_.due() && !fits(need) && free_some(lock, need, urgency) == Room::kTryAgain;
  }
  /// For a calling thread: returns, with the mutex held since the check, when there is room.
  Status wait_for_room(Lock& lock, const Need& need) MEMX_LOCKED;
  /// For a call that has been told `room`: waits as long as is useful before it asks again. Fails
  /// as check_patience() does.
  Status wait_to_retry(Lock& lock, Room room, std::optional<Time>& denied_since) const MEMX_LOCKED;
  /// For a call that got kNoneToSpare: shortage(), once it has waited enough. It keeps `since`.
  Status check_patience(std::optional<Time>& since) const MEMX_LOCKED;
  /// ENOMEM, with the reason why there is none to spare.
  Status shortage() const MEMX_LOCKED;
  /// A thread has got SIGBUS. Until there is room to grow again, stored pages are Want::kRescue.
  void note_refusal() MEMX_LOCKED { refused_ = true; }

  /// The keeper's step: spills if that is wanted, or frees memory ahead of need. False if idle.
  bool relieve(Lock& lock) MEMX_LOCKED;

  Status check_room() const MEMX_LOCKED;
  void free_spares(Lock& lock) MEMX_LOCKED {
    const Unlocked unlocked(lock);
    recycler_.free_spares();
  }

 private:
  uint64_t cost_of(const Need& need) const;
  /// The memory that would then be in use or in reserve.
  uint64_t commitment(const Need& need) const;
  /// Whether it would fit once the spare frames were freed.
  bool is_uncommitted(const Need& need) const;
  bool recycles(const Need& need) const;
  bool fits(const Need& need) const;
  Room free_some(Lock& lock, const Need& need, Urgency urgency) MEMX_LOCKED;
  Room take(Lock& lock, const Victim& victim) MEMX_LOCKED;
  /// Compacts the pool if its copies of models have many gaps. Returns whether it has tried.
  bool close_gaps(Lock& lock) MEMX_LOCKED;
  bool is_hopeless() MEMX_LOCKED;
  Room borrow(const Need& need) MEMX_LOCKED;
  std::string_view why_nothing_leaves() const MEMX_LOCKED;

  const FrameTable& table_;
  const Budget& budget_;
  Governor& governor_;
  FrameSlots& slots_;
  ReadBuffers& buffers_;
  Deliveries& deliveries_;
  Pool& pool_;
  const Accounts& accounts_;
  Residency& residency_;
  Allotment& allotment_;
  const Victims& victims_;
  Recycler& recycler_;
  Spiller& spiller_;
  MapRelief& map_relief_;
  Alarm& alarm_;
  PagerCounters& counters_;
  const Clock& clock_;
  size_t storing_ MEMX_GUARDED = 0;
  bool refused_ MEMX_GUARDED = false;
  std::optional<Time> starved_since_ MEMX_GUARDED;
  Time next_warning_ MEMX_GUARDED;
};

}  // namespace memx
