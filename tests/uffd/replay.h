// Plays readers against the pager's policies on a simulated machine, of any size.
#pragma once

#include <deque>
#include <list>
#include <queue>

#include "uffd/policy/access_order.h"
#include "uffd/policy/keep_policy.h"
#include "uffd/policy/shares.h"

namespace memx::test {

/// Rates are in bytes a second, and times in seconds.
struct SimulatedMachine {
  uint64_t budget;
  double disk_rate = 4e9;
  double disk_latency = 500e-6;
  double thread_rate = 10e9;
};

/// What one thread reads: ranges in order. An empty one is a barrier for all threads.
using Script = std::vector<PageRange>;

/// Tensors of these sizes, one after another.
std::vector<PageRange> tensors_of(const std::vector<uint64_t>& sizes);
/// Each thread reads its part of each tensor, and then waits for the others.
std::vector<Script> split_among(size_t threads, const std::vector<PageRange>& tensors);

/// Stands in for the page tables, the ring and the disk. All decisions are the real policies'.
class Replay : KeepPolicy::Listener {
 public:
  struct Tally {
    double seconds = 0;
    uint64_t pages_read = 0;
    /// Loads of whole frames that a thread asked for before read-ahead did.
    uint64_t demands = 0;
    uint64_t loads = 0;
  };

  Replay(const SimulatedMachine& machine, const std::vector<PageRange>& tensors);

  Tally run(const std::vector<Script>& scripts);
  /// The last of `passes` runs.
  Tally settle(const std::vector<Script>& scripts, int passes = 4);
  uint64_t pages_beyond_budget() const;

 private:
  struct Frame : KeepPolicy::Entry {
    using Entry::Entry;
    bool resident = false, parked = false, ahead = false;
    double ready_at = 0;
    Time left_at = Time::min();
    uint64_t load_number = 0;
    std::list<Frame*>* queue = nullptr;
    std::list<Frame*>::iterator position;
  };

  static AccessOrder::Presence presence_of(const Frame& frame);
  Time time() const;
  bool is_mapped(const Frame& frame) const;
  /// Returns when the thread can go on.
  double fault(size_t thread, uint64_t page);
  void divide();
  void read_ahead(uint32_t team, uint32_t from);
  void use(Frame& frame);
  double read(uint64_t pages);
  bool load(Frame& frame, bool ahead);
  Frame* victim(bool for_read_ahead);
  void refile(Frame& frame);
  void moved(KeepPolicy::Entry& entry) override { refile(static_cast<Frame&>(entry)); }

  const SimulatedMachine machine_;
  const std::vector<PageRange> tensors_;
  AccessOrder order_;
  KeepPolicy policy_{*this, true};
  std::deque<Frame> frames_;
  std::vector<AccessOrder::Trail> trails_;
  std::list<Frame*> kept_, passing_, ahead_;
  Shares shares_;
  size_t most_lanes_ = 0;
  size_t faults_since_plan_ = 0;
  uint64_t loads_ = 0;
  double now_ = 0;
  double disk_free_at_ = 0;
  Tally tally_;
};

}  // namespace memx::test
