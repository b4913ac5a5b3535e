// Makes room under the budget.
#pragma once

#include "uffd/governor.h"
#include "uffd/lock.h"
#include "uffd/residency.h"

namespace memx {

struct Machinery;

/// Memory that is about to be taken.
struct Need {
  uint64_t resident_bytes = 0;
  /// Those bytes are a whole frame, which a spare one of this node can provide.
  std::optional<Node> frame_on;
  size_t buffer_size = 0;
  Want want = Want::kGrowth;
};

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

/// Those who need memory evict for themselves, which slows a writer to the speed of encoding. Only
/// the keeper writes to disk. Guarded by the pager's mutex.
class Reclaimer {
 public:
  /// How long a demand waits when there is none to spare. The disk is tried again and the machine's
  /// memory is read each second, so it sees what was freed just before it came.
  static constexpr std::chrono::milliseconds kPatience{1500};

  explicit Reclaimer(Machinery& machinery) : machinery_(machinery) {}

  /// One step towards room. A demand that nothing can be evicted for goes over the budget, as far
  /// as the governor's ceiling.
  Room make_room(Lock& lock, const Need& need, Urgency urgency);
  /// For a calling thread: returns, with the mutex held since the check, when there is room.
  Status wait_for_room(Lock& lock, const Need& need);
  /// For a call that got kNoneToSpare: shortage(), once it has waited enough. It keeps `since`.
  Status check_patience(std::optional<Time>& since) const;
  /// ENOMEM, with the reason why there is none to spare.
  Status shortage() const;
  /// A thread has got SIGBUS. Until there is room to grow again, stored pages are Want::kRescue.
  void note_refusal() { refused_ = true; }

  /// The keeper's step: spills if that is wanted, or frees memory ahead of need. False if idle.
  bool relieve(Lock& lock);
  /// Unmaps the kept frames that the policy wants to see the use of.
  void probe(Lock& lock);
  /// Frees the spare frames that no load is likely to want.
  void limit_spares(Lock& lock);

  Status check_room() const;
  void forget_spill_failure();

 private:
  uint64_t cost_of(const Need& need) const;
  /// The memory that would then be in use or in reserve.
  uint64_t commitment(const Need& need) const;
  /// Whether it would fit once the spare frames were freed.
  bool is_uncommitted(const Need& need) const;
  bool recycles(const Need& need) const;
  bool fits(const Need& need) const;
  Residency::Moment moment() const;
  Room free_some(Lock& lock, const Need& need, Urgency urgency);
  Room take(Lock& lock, const Residency::Victim& victim);
  bool is_hopeless();
  Room borrow(const Need& need);
  std::string_view why_nothing_leaves() const;
  void spill(Lock& lock);

  Machinery& machinery_;
  size_t storing_ = 0;
  bool spill_wanted_ = false;
  bool spilling_ = false;
  bool refused_ = false;
  Status spill_failure_;
  Time spill_retry_at_;
  std::optional<Time> starved_since_;
  Time next_warning_;
};

}  // namespace memx
