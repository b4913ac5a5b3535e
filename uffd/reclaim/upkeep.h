// The keeper's chores that concern no one frame.
#pragma once

#include "uffd/memory/spill/spill.h"
#include "uffd/reclaim/recycler.h"
#include "uffd/transfer/deliveries.h"

namespace memx {

/// Compacts the pool, follows the machine's memory, and frees what an idle process does not need.
class Upkeep {
 public:
  Upkeep(const FrameTable& table, const Budget& budget, Governor& governor, Pool& pool,
         Spill& spill, Accounts& accounts, const Disk& disk, Deliveries& deliveries,
         Recycler& recycler, Lender& lender, const PagerCounters& counters, const Clock& clock)
      : table_(table),
        budget_(budget),
        governor_(governor),
        pool_(pool),
        spill_(spill),
        accounts_(accounts),
        disk_(disk),
        deliveries_(deliveries),
        recycler_(recycler),
        lender_(lender),
        counters_(counters),
        clock_(clock) {}

  /// Returns whether it did something.
  bool tidy_pool(Lock& lock) MEMX_LOCKED;
  /// Does nothing more often than that, unless the kernel has reported memory pressure.
  void each_second(Lock& lock, bool stalling) MEMX_LOCKED;
  /// Sizes the caches of the models' indexes by the budget as it is now.
  void fit_indexes(Lock& lock) MEMX_LOCKED;
  /// Time::max() while the pager has no memory to look after.
  Time next_due() const MEMX_LOCKED;

 private:
  /// Evicts frames that another process offers. They keep their places, and come back as loans.
  void drop_duplicates(Lock& lock) MEMX_LOCKED;

  const FrameTable& table_;
  const Budget& budget_;
  Governor& governor_;
  Pool& pool_;
  Spill& spill_;
  Accounts& accounts_;
  const Disk& disk_;
  Deliveries& deliveries_;
  Recycler& recycler_;
  Lender& lender_;
  const PagerCounters& counters_;
  const Clock& clock_;
  Time next_second_ MEMX_GUARDED;
  /// What the last compaction could not free.
  uint64_t stuck_dead_bytes_ MEMX_GUARDED = 0;
  uint64_t faults_a_second_ago_ MEMX_GUARDED = 0;
  uint64_t reads_a_second_ago_ MEMX_GUARDED = 0;
};

}  // namespace memx
