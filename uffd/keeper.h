// The one background thread: whatever takes long, or is due at some time, and no fault waits for.
#pragma once

#include <deque>
#include <thread>

#include "core/sys/poller.h"
#include "uffd/fetch.h"

namespace memx {

/// Spills, sweeps, seals, prefetches, compacts and follows the machine's memory. With nothing to
/// do it wakes once a second for the last, and not at all while no space is mapped. Guarded by the
/// pager's mutex, apart from start() and stop().
class Keeper {
 public:
  /// For what waits on something that sends no signal.
  static constexpr std::chrono::milliseconds kRetryDelay{2};

  explicit Keeper(Machinery& machinery) : machinery_(machinery) {}

  Status start();
  void stop();
  /// Returns when it is between two steps, where it stays until resume().
  void pause(Lock& lock);
  void resume();
  /// In a forked child, after pause(). It can then be started again.
  void forget_thread();

  /// Makes it look for work at that time or sooner.
  void wake_by(Time time);

  /// Its queues are outside the budget, so they must not grow further.
  bool is_backlogged() const { return prefetches_.size() + seals_.size() >= 4096; }
  void add_prefetch(std::shared_ptr<Fetch> fetch);
  /// Compresses the pages of the range that are marked as sealing.
  void add_seal(std::shared_ptr<Region> region, PageRange pages);
  size_t pending_seals(const Region& region) const;

 private:
  struct Seal {
    std::shared_ptr<Region> region;
    PageRange pages;
  };

  void run();
  // Each returns whether it did something.
  bool prefetch(Lock& lock);
  bool seal(Lock& lock);
  bool tidy_pool(Lock& lock);
  void each_second(Lock& lock, bool stalling);
  Time next_wake() const;

  Machinery& machinery_;
  std::optional<sys::Poller> poller_;
  sys::Descriptor pressure_;
  std::thread thread_;
  bool stopping_ = false;
  bool pausing_ = false;
  bool paused_ = false;
  /// When it will look for work without being told.
  Time wakes_at_ = Time::min();
  Time next_second_;
  std::deque<std::shared_ptr<Fetch>> prefetches_;
  std::deque<Seal> seals_;
  /// What the last compaction could not free.
  uint64_t stuck_dead_bytes_ = 0;
  uint64_t faults_a_second_ago_ = 0;
  uint64_t reads_a_second_ago_ = 0;
};

}  // namespace memx
